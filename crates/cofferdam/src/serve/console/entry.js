// One entry of the transcript, as a terminal would show it.

import { streams } from "./ansi.js";
import { at, get, look } from "./api.js";
import { details } from "./details.js";
import { button, clock, element, plain, problem, redraw, verdict, words } from "./dom.js";
import { losses } from "./repairs.js";
import { link } from "./route.js";
import { snapshotLine } from "./snapshots.js";

const LIVE_BYTES = 4096;
const SHOWN_COMMAND = 2000;
const SHOWN_FILES = 8;

const line = (kind, text) => element("pre", { class: kind }, plain(text));

export class Entry {
  node = element("div", { class: "entry", tabindex: "-1" });
  watchedAt = 0;
  #sandbox;
  #onOpen;
  #isOpen = false;
  #isChosen = false;
  /** The server's account of the call, or why there is none, and which event it was fetched at. */
  #details = null;
  #live = null;

  constructor(sandbox, item, onOpen) {
    this.#sandbox = sandbox;
    this.item = item;
    this.#onOpen = onOpen;
  }

  get isRunning() {
    return this.item.event === "call" && this.item.kind === "command";
  }

  /** Fetches the end of a running command's output. */
  async watch() {
    this.watchedAt = performance.now();
    const since = (this.#live?.ends ?? [0, 0]).map((end) => Math.max(0, end - LIVE_BYTES / 2));
    const asked = { job: this.item.id, until: "now", since, max_output: LIVE_BYTES };
    try {
      const { stdout, stderr } = await look(at(this.#sandbox.name, "/job/wait"), asked);
      const ends = [since[0] + stdout.bytes, since[1] + stderr.bytes];
      if (String(ends) !== String(this.#live?.ends) || this.#live.trouble)
        this.#live = { stdout, stderr, since, ends };
    } catch (error) {
      this.#live = { ...this.#live, trouble: error.message };
    }
  }

  reveal() {
    if (this.item.id && !this.#isOpen) this.#toggle();
    this.node.scrollIntoView({ block: "nearest" });
    if (!this.node.contains(document.activeElement)) this.node.focus({ preventScroll: true });
  }

  #toggle() {
    this.#isOpen = !this.#isOpen;
    this.#details = null;
    this.#onOpen();
    this.draw(this.#isChosen);
  }

  async #fetchDetails() {
    const { event, seq, changed } = this.item;
    const asOf = JSON.stringify([event, changed]);
    if (this.#details?.asOf === asOf) return;
    this.#details = { ...this.#details, asOf };
    const fetched = await get(at(this.#sandbox.name, `/history/${seq}`)).catch((error) => ({ error }));
    if (this.#details?.asOf === asOf) this.#details = { ...fetched, asOf };
    this.draw(this.#isChosen);
  }

  draw(isChosen) {
    this.#isChosen = isChosen;
    this.node.classList.toggle("chosen", isChosen);
    if (this.#isOpen) this.#fetchDetails();
    const { seq, event, id, changed, time } = this.item;
    // One with no call was taken as the sandbox was made.
    const isHere = (it) =>
      it.call
        ? it.call === id && it.reason !== "track"
        : event === "up" && it.reason !== "track" && Math.abs(new Date(it.created) - new Date(time)) < 60_000;
    const snapshots = this.#sandbox.snapshots.filter(isHere);
    const state = [
      event,
      changed,
      snapshots,
      this.#isOpen,
      this.#details,
      this.#live?.ends,
      this.#live?.trouble,
    ];
    redraw(this.node, state, () => {
      const href = link(this.#sandbox.name, "transcript", { at: seq });
      const more =
        id && button("Details", () => this.#toggle(), { class: "link", "aria-expanded": `${this.#isOpen}` });
      const side = element(
        "span",
        { class: "side" },
        more,
        element("a", { href, "data-key": "link" }, clock(time)),
      );
      return [
        this.item.message && line("faint", `# ${this.item.message}`),
        element("div", { class: "prompt" }, id ? this.#prompt() : this.#happening(), side),
        ...(id ? this.#outcome() : []),
        ...snapshots.map((snapshot) => snapshotLine(this.#sandbox.summary, snapshot)),
      ];
    });
  }

  #happening() {
    const { event, action, cause, lost, allowed, host, port } = this.item;
    if (event === "repair") return line("wary", `— ${words(action)}: ${cause}. ${losses(lost)}`);
    if (event !== "network") return line("faint", `— ${words(event)}`);
    const contact = `— ${allowed ? "allowed" : "blocked"} ${host}:${port}${cause ? `: ${cause}` : ""}`;
    return line(allowed && !cause ? "faint" : "wary", contact);
  }

  #prompt() {
    const { shell, cwd, kind, command } = this.item;
    const isCut = !this.#isOpen && command.length > SHOWN_COMMAND;
    const typed = element("b", {}, plain(isCut ? `${command.slice(0, SHOWN_COMMAND)}…` : command.trimEnd()));
    const place = element("span", { class: "place" }, plain(shell ? `(${shell})` : cwd));
    return element("pre", {}, place, kind === "command" ? " $ " : " % ", typed);
  }

  #outcome() {
    const { call, error } = (this.#isOpen && this.#details) || {};
    const opened = error
      ? problem(error, "Open it again to retry.")
      : call && details(this.#sandbox.summary, this.#details);
    if (this.item.event === "call") return [...this.#soFar(), opened];
    const result = call?.event === "result" ? call : this.item;
    if (result.error) return [line("bad", `[${result.error.code}: ${result.error.message}]`), opened];
    // A file call's stderr says what it did.
    const output = result.kind === "command" ? streams(result) : [line("faint", result.stderr.text)];
    const files = (this.item.changed ?? []).map(({ change, path }) => `${change} ${path}`);
    const summary = files.slice(0, SHOWN_FILES).join(", ") + (files.length > SHOWN_FILES ? " and more" : "");
    return [
      ...output,
      result.exit_code !== 0 && line("bad", `[${verdict(result)}]`),
      summary && !opened && line("changed", `[${summary}]`),
      opened,
    ];
  }

  #soFar() {
    const { stdout, since, trouble } = this.#live ?? {};
    return [
      since?.some(Boolean) && line("faint", "… the latest output:"),
      ...(stdout ? streams(this.#live) : []),
      line("wary", trouble ? `[no result yet; its output cannot be read now: ${trouble}]` : "[running]"),
    ];
  }
}
