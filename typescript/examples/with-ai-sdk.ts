/** The Vercel AI SDK. Give a model's name, such as openai/gpt-5.5, to use it in place of the scripted one. */

import { generateText, stepCountIs } from "ai";
import { MockLanguageModelV4 } from "ai/test";
import { Sandbox } from "cofferdam-sandbox";
import { sandboxTools } from "cofferdam-sandbox/ai";

const usage = {
  inputTokens: { total: 0, noCache: 0, cacheRead: 0, cacheWrite: 0 },
  outputTokens: { total: 0, text: 0, reasoning: 0 },
};
const scripted = new MockLanguageModelV4({
  doGenerate: async ({ prompt }) => {
    const told = prompt.at(-1)?.content.at(-1);
    const output = typeof told === "object" && told.type === "tool-result" ? told.output : undefined;
    const input = JSON.stringify({ command: "echo $((6 * 7))" });
    return {
      content: [
        output?.type === "text"
          ? { type: "text", text: `The shell says: ${output.value}` }
          : { type: "tool-call", toolCallId: "1", toolName: "exec", input },
      ],
      finishReason: { unified: output ? "stop" : "tool-calls", raw: undefined },
      usage,
      warnings: [],
    };
  },
});

await using box = await Sandbox.create();
const { text } = await generateText({
  model: process.argv[2] ?? scripted,
  prompt: "What is 6 times 7? Ask the shell.",
  tools: sandboxTools(box),
  stopWhen: stepCountIs(10),
});
console.log(text.trim());
