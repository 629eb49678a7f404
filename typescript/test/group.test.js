import assert from "node:assert/strict";
import { test } from "node:test";
import { Sandbox } from "cofferdam-sandbox";
import { sandbox } from "./support.js";

test("a group's members are reached by their services", async (t) => {
  const compose = process.env.COMPOSE_FILE_OF_THE_TEST;
  assert.equal((await Sandbox.plan({ compose })).services.length, 2);
  const box = await sandbox(t, { compose });
  assert.equal(box.group.web, box);
  await box.group.db.writeFile("/tmp/word", "heron");
  assert.equal((await box.exec("until wget -qO- db/word; do sleep 0.1; done")).stdout.text, "heron");
  assert.deepEqual(Object.keys((await Sandbox.open(box.group.db.name)).group).sort(), ["db", "web"]);
});
