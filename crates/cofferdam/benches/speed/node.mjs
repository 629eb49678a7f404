// Times the npm package: a line of input asks for a number of calls, and gets their times in seconds.

import { createInterface } from "node:readline";
import { Sandbox } from "../../../../typescript/dist/index.js";

const box = await Sandbox.open(process.argv[2]);
for await (const line of createInterface(process.stdin)) {
  const times = [];
  while (times.length < Number(line.split(" ")[1])) {
    const began = performance.now();
    (await box.exec("true")).check();
    times.push((performance.now() - began) / 1e3);
  }
  console.log(times.join(" "));
}
