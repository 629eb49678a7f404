import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { generateText, stepCountIs } from "ai";
import { MockLanguageModelV4 } from "ai/test";
import { sandboxTools } from "cofferdam-sandbox/ai";
import { LONG, node, PUSH, sandbox, sleepers, started } from "./support.js";

const ID = "call_Xk3Fq9ZpLm2RtY7vBw1NcD5e";

function scripted(...calls) {
  const reply = (content, unified) => ({
    content,
    finishReason: { unified },
    usage: { inputTokens: {}, outputTokens: {} },
    warnings: [],
  });
  const turns = calls.map(([toolName, input, toolCallId = "call_0"]) =>
    reply([{ type: "tool-call", toolCallId, toolName, input: JSON.stringify(input) }], "tool-calls"),
  );
  return new MockLanguageModelV4({
    doGenerate: [...turns, reply([{ type: "text", text: "Done." }], "stop")],
  });
}

function told(model) {
  const results = model.doGenerateCalls.at(-1).prompt.filter((message) => message.role === "tool");
  return results.flatMap((message) => message.content.map((part) => part.output));
}

test("the model reads text, sees images, hears of errors, and a reused id replays nothing", async (t) => {
  const box = await sandbox(t);
  await box.writeFile(
    "dot.gif",
    Buffer.from("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7", "base64"),
  );
  const count = ["exec", { command: "echo >> runs; wc -l < runs" }];
  const model = scripted(
    count,
    count,
    ["read_file", { path: "dot.gif" }],
    ["read_file", { path: "absent" }],
    ["snapshot", {}],
  );
  const tools = sandboxTools(box, { sets: ["standard", "snapshots"] });
  await generateText({ model, tools, prompt: "Go.", stopWhen: stepCountIs(9) });
  const [first, second, image, absent, snapshot] = told(model);
  assert.deepEqual([first.value, second.value, snapshot.type], ["Exit 0.\n1\n", "Exit 0.\n2\n", "text"]);
  assert.match(image.value[1].mediaType, /^image\//);
  assert.deepEqual([absent.type, /not_found/.test(absent.value)], ["error-text", true]);
});

test("a wrong set of tools is named", async (t) => {
  const box = await sandbox(t);
  assert.throws(() => sandboxTools(box, { sets: ["snapshot"] }), /The sets are .*snapshots/);
});

test("an abort ends the model's command", async (t) => {
  const [box, abort] = [await sandbox(t), new AbortController()];
  const model = scripted(["exec", { command: LONG }, ID]);
  const options = {
    model,
    tools: sandboxTools(box),
    prompt: "Go.",
    abortSignal: abort.signal,
    stopWhen: stepCountIs(9),
  };
  const running = generateText(options).catch(() => {});
  await started(box);
  abort.abort();
  await running;
  assert.equal(await sleepers(box), 0);
});

test("an agent that is killed and resumed from its messages gets the first result", async (t) => {
  const box = await sandbox(t);
  const tools = sandboxTools(box);
  const asked = await generateText({
    model: scripted(["exec", { command: PUSH }, ID]),
    tools,
    toolApproval: { exec: "user-approval" },
    prompt: "Push.",
  });
  const { approvalId } = asked.content.find((part) => part.type === "tool-approval-request");
  const approval = {
    role: "tool",
    content: [{ type: "tool-approval-response", approvalId, approved: true }],
  };
  const messages = [{ role: "user", content: "Push." }, ...asked.response.messages, approval];
  const child = node(`
    import { generateText } from "ai";
    import { MockLanguageModelV4 } from "ai/test";
    import { sandboxTools } from "cofferdam-sandbox/ai";
    const tools = sandboxTools(await Sandbox.open("${box.name}"));
    const toolApproval = { exec: "user-approval" };
    await generateText({ model: new MockLanguageModelV4(), tools, toolApproval, messages: ${JSON.stringify(messages)} });`);
  await started(box);
  child.kill("SIGKILL");
  await once(child, "close");
  await box.writeFile("go", "");
  const model = scripted();
  await generateText({ model, tools, toolApproval: { exec: "user-approval" }, messages });
  assert.match(told(model)[0].value, /Exit 0.\npushed\n$/);
  assert.equal(await box.readText("pushes"), "push\n");
});
