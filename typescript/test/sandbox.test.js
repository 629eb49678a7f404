import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { test } from "node:test";
import { inspect } from "node:util";
import { CofferdamError, Sandbox } from "cofferdam-sandbox";
import { LONG, node, sandbox, sleepers, started, until } from "./support.js";

test("a command gives a receipt with its exact bytes", async (t) => {
  const [box, input] = [await sandbox(t, { env: { A: "b c" }, label: { task: 1 } }), randomBytes(300_000)];
  const receipt = await box.exec("cat; echo $A >&2; exit 3", { input });
  assert.deepEqual([receipt.exit_code, receipt.returncode, `${receipt.stderr}`], [3, 3, "b c\n"]);
  assert.ok(input.equals(receipt.stdout.data) && receipt.stdout.lossy);
  assert.throws(() => receipt.check(), { code: "command_failed", cause: "b c", receipt });
  assert.equal((await box.exec(["echo", "$A"])).check().stdout.text, "$A\n");
  assert.equal((await box.exec("sleep 100", { timeout: 0.05 })).returncode, 124);
  const twice = [await box.exec("date +%N", { id: "a" }), await box.exec("date +%N", { id: "a" })];
  assert.deepEqual([twice[1].replayed, twice[1].stdout.text], [true, twice[0].stdout.text]);
  const many = await Promise.all(Array.from({ length: 50 }, (_, n) => box.exec(`echo ${n}`)));
  assert.ok(many.every((one, n) => one.stdout.text === `${n}\n`));
  assert.deepEqual(
    (await Sandbox.list({ label: { task: "1" } })).map((it) => it.name),
    [box.name],
  );
  await box.stop();
  assert.deepEqual((await box.exec("true")).repairs[0].lost, ["processes"]);
  assert.equal((await box.transcript({ tail: 1, since: new Date(0) }))[0].event, "result");
});

test("bad input is refused with a remedy, and nothing is lost", async (t) => {
  const box = await sandbox(t);
  await box.writeFile("kept", "old");
  await assert.rejects(box.exec("true", { cwd: "absent" }), { code: "cwd_not_found", hint: /mkdir: true/ });
  await assert.rejects(box.exec("true", { timeoutMs: 1 }), /timeoutMs/);
  await assert.rejects(box.exec("true", { onStdout() {} }), /Sandbox.stream/);
  await assert.rejects(box.exec("true", { callback() {} }), /callback is a function/);
  await assert.rejects(box.exec("echo", ["a"]), /where the options go/);
  await assert.rejects(Sandbox.create("template"), /where the options go/);
  await assert.rejects(Sandbox.create({ startTimeout: 5 }), /snake case/);
  await assert.rejects(Sandbox.up({ ttl: 5 }), /name is an object/);
  await assert.rejects(box.snapshot({ label: "one" }), /label is an object/);
  await assert.rejects(box.job("j").wait({ pattern: /ready/ }), /RegExp/);
  await assert.rejects(box.exec("true", { signal: new AbortController() }), /not an AbortSignal/);
  await assert.rejects(box.exec("true", { timeout: Number.NaN }), /NaN/);
  await assert.rejects(box.exec("echo \ud800"), { code: "invalid_argument" });
  for (const content of [undefined, null, 5, {}])
    await assert.rejects(box.writeFile("kept", content), CofferdamError);
  await assert.rejects(Sandbox.create({ memroy: "1g" }), /memory/);
  await assert.rejects(Sandbox.open("absent"), { code: "sandbox_not_found" });
  await assert.rejects(Sandbox.list({ url: "", token: "one" }), /no server/);
  assert.equal(await box.readText("kept"), "old");
  assert.ok(!inspect(box, { depth: 9, showHidden: true }).includes(process.env.COFFERDAM_TOKEN ?? "token"));
});

test("a stream has all the output, and a slow reader slows the command", async (t) => {
  const box = await sandbox(t);
  const stream = box.stream(
    "head -c 30000000 /dev/zero; touch done; printf '\\303' >&2; sleep 0.1; printf '\\251' >&2",
  );
  const got = { stdout: 0, stderr: "" };
  for await (const { stream: name, data, text } of stream) {
    if (got.stdout === 0) assert.equal((await box.exec("test -e done")).exit_code, 1);
    got[name] += name === "stdout" ? data.length : text;
  }
  assert.deepEqual([got, stream.receipt.exit_code], [{ stdout: 30_000_000, stderr: "é" }, 0]);
  const left = box.stream(`(${LONG}) & yes`);
  for await (const _ of left) break;
  assert.deepEqual([left.receipt.outcome, await sleepers(box)], ["cancelled", 0]);
});

test("an AbortSignal ends the command, or the making of a sandbox", async (t) => {
  const [box, abort] = [await sandbox(t), new AbortController()];
  const running = box.exec(LONG, { signal: abort.signal });
  await started(box);
  abort.abort(new Error("enough"));
  await assert.rejects(running, /enough/);
  assert.equal(await sleepers(box), 0);
  await assert.rejects(box.exec("touch ran", { signal: abort.signal }), /enough/);
  await assert.rejects(box.stat("ran"), { code: "not_found" });
  const slow = Sandbox.create({ name: "slow", setup: "sleep 1000", signal: AbortSignal.timeout(300) });
  await assert.rejects(slow, { name: "TimeoutError" });
  await until(async () => (await Sandbox.list()).length === 1);
});

test("jobs, terminals and ports", async (t) => {
  const box = await sandbox(t);
  const job = await box.start("printf 'Name? '; read a; echo hello $a; sleep 1000", { tty: true });
  const asked = await job.wait({ pattern: "Name" });
  await box.job(job.id).send("you", { key: "enter" });
  assert.match((await job.wait({ pattern: "hello", since: asked })).stdout.text, /^you\s+hello you/);
  assert.match((await job.screen()).text, /Name\? you/);
  assert.deepEqual(
    (await box.jobs()).map((it) => it.id),
    [job.id],
  );
  for await (const _ of job.follow()) break;
  assert.deepEqual([(await job.output()).outcome, (await job.kill()).outcome], ["running", "cancelled"]);

  await box.writeFile("page", "hello");
  await (await box.start("python3 -m http.server 8000")).wait({ port: 8000 });
  const forward = await box.forward(8000);
  const url = `http://127.0.0.1:${forward.port}/`;
  for (const base of [url, await box.previewUrl(8000, { ttl: "1m" })]) {
    assert.equal(await (await fetch(`${base}page`)).text(), "hello");
  }
  await forward.close();
  await assert.rejects(fetch(url));
});

test("files and trees", async (t) => {
  const [box, folder, content] = [
    await sandbox(t),
    await mkdtemp(`${tmpdir()}/tree-`),
    randomBytes(9_000_000),
  ];
  t.after(() => rm(folder, { recursive: true }));
  assert.equal((await box.writeFile("big", content)).size_after, content.length);
  assert.ok(content.equals(await box.readFile("big")));
  await assert.rejects(box.readFile("big", { max_bytes: 10 }), { code: "limit_exceeded" });
  await box.removeFile("big");
  await writeFile(`${folder}/a.txt`, "one\ntwo\n");
  await writeFile(`${folder}/a.log`, "");
  assert.equal((await box.upload(`${folder}/.`, "src", { exclude: "*.log" })).files, 1);
  await box.editFile("src/a.txt", { old: "one", new: "1" });
  await box.editFile("src/a.txt", { diff: "@@\n-two\n+2\n" });
  await box.mkdir("out");
  await box.rename("src/a.txt", "out/b.txt");
  assert.equal(await box.readText("out/b.txt", { first_line: 2 }), "2\n");
  assert.deepEqual(
    (await box.listFiles(".", { glob: "*.txt" })).entries.map((it) => it.size),
    [4],
  );
  assert.deepEqual(
    (await box.grep("2", "out", { context: 1 })).matches.map((it) => it.text),
    ["1", "2"],
  );
  await box.download("out", folder);
  assert.equal(await readFile(`${folder}/out/b.txt`, "utf8"), "1\n2\n");
});

test("snapshots and forks", async (t) => {
  const box = await sandbox(t, { track: true });
  const written = await box.exec("echo one > a");
  assert.deepEqual(written.changed, [{ path: "a", change: "added" }]);
  const snapshot = await box.snapshot("kept");
  await box.writeFile("a", "two\n");
  assert.match((await box.diff({ from: snapshot })).patch, /-one\n\+two/);
  const [fork, old] = [await box.fork(), await sandbox(t, { snapshot })];
  assert.deepEqual([await fork.readText("a"), await old.readText("a")], ["two\n", "one\n"]);
  await Promise.all([fork.remove(), old.remove()]);
  await box.restore("kept");
  await box.undo();
  assert.equal(await box.readText("a"), "two\n");
  for (const all of [box.snapshots(), Sandbox.listSnapshots()])
    assert.ok((await all).some((it) => it.label === "kept"));
  await box.remove();
  assert.equal(await Sandbox.removeSnapshot(snapshot), true);
});

test("a desktop", async (t) => {
  const box = await sandbox(t, {
    service: "Xvfb :7 -screen 0 640x480x24 -noreset",
    ready: "test -S /tmp/.X11-unix/X7",
  });
  assert.equal((await box.platform()).displays[0].width, 640);
  assert.equal(Buffer.from(await box.screenshot({ scale: 0.5 })).readUInt32BE(16), 320);
  await box.desktop("move", { x: 20, y: 30 });
  assert.deepEqual((await box.desktop("cursor")).cursor, { x: 20, y: 30 });
});

test("a variable that is set late is seen, and refusals can be allowed", async (t) => {
  await Sandbox.list();
  process.env.LATE_KEY = "a-value-that-is-secret";
  const box = await sandbox(t, { secret: "LATE_KEY@api.test" });
  const { blocked } = await box.exec("cat < /dev/tcp/other.test/81");
  assert.deepEqual((await box.update({ allow: blocked, ttl: "1h" })).allow, ["other.test:81"]);
});

for (const ending of ["kill", "return", "exit"]) {
  test(`after Node's ${ending}, only what was kept is left, and runs nothing`, async (t) => {
    const kept = await Sandbox.up("lasting");
    t.after(() => kept.remove());
    const child = node(`
      const own = await Sandbox.create();
      await own.start("sleep 1000");
      const kept = await Sandbox.open("lasting");
      kept.stream(${JSON.stringify(LONG)});
      await kept.exec("until test -e started; do sleep 0.02; done");
      ${{ kill: "process.kill(process.pid, 'SIGKILL')", return: "", exit: "process.exit(0)" }[ending]}`);
    assert.deepEqual(await once(child, "exit"), ending === "kill" ? [null, "SIGKILL"] : [0, null]);
    await until(async () => (await sleepers(kept)) === 0 && (await Sandbox.list()).length === 1);
  });
}

test("a call outlives the death of the worker with an error, and the next one works", async (t) => {
  const box = await Sandbox.up("lasting");
  t.after(() => box.remove());
  const call = () =>
    box.exec("touch started; until test -e go; do sleep 0.02; done; echo $$ >> runs", { id: "once" });
  const cut = assert.rejects(call(), { code: "io_error", ran: "maybe" });
  await started(box);
  const children = await readFile(`/proc/${process.pid}/task/${process.pid}/children`, "utf8");
  for (const pid of children.trim().split(" ")) process.kill(Number(pid), "SIGKILL");
  await cut;
  await box.writeFile("go", "");
  await call();
  assert.match(await box.readText("runs"), /^\d+\n$/);
});
