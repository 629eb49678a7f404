/** The sandbox's tools, for the Vercel AI SDK. */

import { type JSONSchema7, jsonSchema, type Tool, tool } from "ai";
import { invalid } from "./errors.js";
import { TOOLS } from "./generated/tools.js";
import type { Sandbox } from "./sandbox.js";
import type { ErrorFields } from "./types.js";

export type ToolSet = keyof typeof TOOLS;

/** A tool's result. The model reads `text` and sees `image`; the other fields are for your program. */
export interface ToolResult {
  text?: string;
  image?: string;
  media_type?: string;
  error?: ErrorFields & { text: string };
  [field: string]: unknown;
}

/** Some models count their calls from 0 in each turn, and a repeated id would be given an old result. */
function isUnique(id: string): boolean {
  const words = id.replaceAll("-", "").match(/[A-Za-z0-9]{16,}/g) ?? [];
  return id.length <= 200 && /^\w[!-~]*$/.test(id) && words.some((word) => new Set(word).size >= 10);
}

/** `generateText({ model, prompt, tools: sandboxTools(box) })`. A call that is made again under its id is not run again. */
export function sandboxTools(
  sandbox: Sandbox,
  { sets = ["standard"] }: { sets?: readonly ToolSet[] } = {},
): Record<string, Tool<unknown, ToolResult>> {
  const unknown = sets.find((set) => !Object.hasOwn(TOOLS, set));
  if (unknown !== undefined)
    throw invalid(`there is no set of tools "${unknown}"`, `The sets are ${Object.keys(TOOLS).join(", ")}.`);
  const tools = sets.flatMap<{ name: string; description: string; input_schema: unknown }>(
    (set) => TOOLS[set],
  );
  const adapt = ({ name, description, input_schema }: (typeof tools)[number]): Tool<unknown, ToolResult> =>
    tool({
      description,
      inputSchema: jsonSchema(input_schema as JSONSchema7),
      // Strict mode would make every argument required.
      strict: false,
      execute: (input, { toolCallId, abortSignal }) => {
        const id = isUnique(toolCallId) ? toolCallId : undefined;
        return sandbox.callTool(name, input, { id, signal: abortSignal }) as Promise<ToolResult>;
      },
      toModelOutput: ({ output: { text = "", image, media_type = "image/png", error } }) => {
        if (error) return { type: "error-text", value: error.text };
        if (image === undefined) return { type: "text", value: text };
        const picture = { type: "file", data: { type: "data", data: image }, mediaType: media_type } as const;
        return { type: "content", value: [{ type: "text", text }, picture] };
      },
    });
  return Object.fromEntries(tools.map((one) => [one.name, adapt(one)]));
}
