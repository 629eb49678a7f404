import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { setTimeout } from "node:timers/promises";
import { Sandbox } from "cofferdam-sandbox";

export const LONG = "setsid sleep 7001 & sleep 7001 & echo started; touch started; wait";
export const PUSH = "echo push >> pushes; touch started; until test -e go; do sleep 0.05; done; echo pushed";

export async function sandbox(context, options) {
  const box = await Sandbox.create(options);
  context.after(() => box[Symbol.asyncDispose]());
  return box;
}

export async function until(condition) {
  for (const deadline = Date.now() + 60_000; !(await condition()); await setTimeout(10)) {
    assert.ok(Date.now() < deadline, "the condition never held");
  }
}

export function started(box) {
  return box.exec("until test -e started; do sleep 0.02; done");
}

export async function sleepers(box) {
  return (await box.exec("cat /proc/[0-9]*/cmdline")).stdout.text.split("sleep\x007001\x00").length - 1;
}

export function node(source) {
  const program = `import { Sandbox } from "cofferdam-sandbox"; ${source}`;
  return spawn(process.execPath, ["--input-type=module", "--eval", program], {
    stdio: ["ignore", "pipe", "inherit"],
  });
}
