// The transcript as a terminal would show it, with the output of running commands as it comes.

import { streams } from "./ansi.js";
import { at, events, pause, poll, tool } from "./api.js";
import { clock, element, empty, plain, problem, verdict, words } from "./dom.js";

const FIRST_SHOWN = 1000;
const KEPT = 1000;
/** How many running commands are watched, newest first, and how much of each. */
const WATCHED = 3;
const LIVE_BYTES = 16384;

export class Transcript {
  #entries = element("div", { class: "terminal" });
  #notice = element("div", {}, empty("Loading…"));
  /** Calls with no result yet, by id. */
  #open = new Map();
  #isAtEnd = true;
  node = element("div", { class: "view", role: "log", "aria-label": "Transcript", tabindex: "0" }, this.#entries, this.#notice);

  constructor(page, signal, onRepair) {
    this.onRepair = onRepair;
    this.node.addEventListener("scroll", () => {
      this.#isAtEnd = this.node.scrollHeight - this.node.scrollTop - this.node.clientHeight < 40;
    });
    this.#follow(page.name, signal);
    poll(signal, 700, () => page.isRunning && !this.node.hidden && this.#watch(page.name));
  }

  setShown(isShown) {
    if (this.node.hidden !== isShown) return;
    this.node.hidden = !isShown;
    this.#keepAtEnd();
  }

  #keepAtEnd() {
    if (this.#isAtEnd) this.node.scrollTop = this.node.scrollHeight;
  }

  async #follow(name, signal) {
    let start = `tail=${FIRST_SHOWN}`;
    while (!signal.aborted) {
      try {
        for await (const batch of events(at(name, `/log?${start}`), signal)) {
          for (const { data } of batch.filter((event) => event.name === "message")) {
            start = `after=${data.seq}`;
            this.#add(data);
          }
          this.#notice.replaceChildren(this.#entries.querySelector(".prompt") ? "" : empty("No commands yet. They appear here as they run."));
          this.#keepAtEnd();
        }
      } catch (error) {
        this.#notice.replaceChildren(problem(error));
      }
      await pause(2000);
    }
  }

  #add(entry) {
    const line = (kind, text) => element("pre", { class: `entry ${kind}` }, `— ${text} at `, clock(entry.time));
    if (entry.labels?.via === "console" && entry.kind === "file") return;
    if (entry.event === "call") {
      this.#open.set(entry.id, { entry, body: this.#prompt(entry), since: performance.now() });
    } else if (entry.event === "result") {
      (this.#open.get(entry.id)?.body ?? this.#prompt(entry)).replaceChildren(...result(entry));
      this.#open.delete(entry.id);
    } else if (entry.event === "repair") {
      this.#entries.append(line("wary", `${words(entry.action)}: ${plain(entry.cause)},`));
      this.onRepair(entry);
    } else if (entry.event === "network") {
      const contact = `${entry.allowed ? "allowed" : "blocked"} ${plain(entry.host)}:${entry.port}`;
      this.#entries.append(line(entry.allowed ? "faint" : "wary", entry.cause ? `${contact}: ${plain(entry.cause)},` : contact));
    } else {
      this.#entries.append(line("faint", words(entry.event)));
    }
    while (this.#entries.childElementCount > KEPT) this.#entries.firstChild.remove();
  }

  /** Gives the place for its output. */
  #prompt({ message, shell, cwd, kind, command, time }) {
    const place = element("span", { class: "place" }, plain(shell ? `(${shell})` : cwd));
    const typed = element("pre", {}, place, kind === "command" ? " $ " : " % ", element("b", {}, plain(command.trimEnd())));
    const [remark, body] = [message && element("pre", { class: "faint" }, `# ${plain(message)}`), element("div", {}, running())];
    this.#entries.append(element("div", { class: "entry" }, remark, element("div", { class: "prompt" }, typed, clock(time)), body));
    return body;
  }

  async #watch(name) {
    const isSlow = ({ entry, since }) => entry.kind === "command" && performance.now() - since > 300;
    for (const call of [...this.#open.values()].filter(isSlow).slice(-WATCHED)) {
      const [since, since_stderr] = (call.ends ?? [0, 0]).map((end) => Math.max(0, end - LIVE_BYTES / 2));
      const asked = { action: "output", id: call.entry.id, since, since_stderr, max_output: LIVE_BYTES };
      const receipt = await tool(name, "job", asked).catch(() => null);
      const ends = receipt && [since + receipt.stdout.bytes, since_stderr + receipt.stderr.bytes];
      if (!receipt || !this.#open.has(call.entry.id) || String(ends) === String(call.ends)) continue;
      call.ends = ends;
      call.body.replaceChildren(...streams(receipt), running());
      this.#keepAtEnd();
    }
  }
}

const running = () => element("pre", { class: "wary" }, "[running]");

function result(entry) {
  if (entry.error) return [element("pre", { class: "bad" }, plain(`[${entry.error.code}: ${entry.error.message}]`))];
  const failure = entry.exit_code === 0 ? [] : [element("pre", { class: "bad" }, `[${verdict(entry)}]`)];
  // A file call's stderr says what it did.
  const isCommand = entry.kind === "command";
  const summary = element("pre", { class: "faint" }, plain(entry.stderr.text));
  return [...(isCommand ? streams(entry) : [summary]), ...failure];
}
