/** It is only compiled. Each mistake here has to be one that the compiler sees. */

import { type Receipt, Sandbox } from "cofferdam-sandbox";

await using box = await Sandbox.create({ image: "a", memory: "1g", allow: "pypi", env: { A: "b" }, ttl: 60 });
const receipt: Receipt = await box.exec(["ls"], { timeout: null, max_output: 10, input: new Uint8Array() });
await box.update({ allow: receipt.blocked });
await box.desktop("click", { x: 1, y: 2, button: "left" });
await box.readFile("a", { first_line: 2, user: "root" });
await box.screenshot({ max_size: 100 });
// @ts-expect-error
await Sandbox.create({ imgae: "a" });
// @ts-expect-error
await box.exec("ls", { timeoutMs: 5 });
// @ts-expect-error
await box.readFile("a", { offset: "5" });
// @ts-expect-error
await box.desktop("wiggle");
// @ts-expect-error
receipt.outcome = "finished";
