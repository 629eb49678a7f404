/** Runs a program in a sandbox. Give an image to use a container. */

import { Sandbox } from "cofferdam-sandbox";

await using box = await Sandbox.create({ image: process.argv[2] });
await box.writeFile("answer.sh", "echo $((6 * 7))");
const receipt = await box.exec(["sh", "answer.sh"], { timeout: 10 });
console.log(receipt.check().stdout.text.trim());
