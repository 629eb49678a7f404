// One sandbox: its facts, its repairs, and a tab at a time.

import { tool } from "./api.js";
import { desktopView } from "./desktop.js";
import { badge, element, empty, redraw } from "./dom.js";
import { filesView } from "./files.js";
import { jobsView } from "./jobs.js";
import { Repairs } from "./repairs.js";
import { Transcript } from "./transcript.js";

const VIEWS = { jobs: jobsView, files: filesView, desktop: desktopView };

export class SandboxPage {
  #closed = new AbortController();
  #header = element("header");
  #tabs = element("nav", { class: "tabs", "aria-label": "Views" });
  #place = element("div", { class: "view" });
  #view = null;
  #hasDisplay = false;
  #askedInGeneration = -1;

  constructor(name) {
    this.name = name;
    const repairs = new Repairs();
    this.transcript = new Transcript(this, this.#closed.signal, (repair) => repairs.add(repair));
    const panel = element("section", { class: "panel" }, this.#tabs, this.transcript.node, this.#place);
    this.node = [this.#header, element("div", { class: "body" }, panel, repairs.node)];
  }

  get isRunning() {
    return this.status?.state === "running";
  }

  close() {
    this.#closed.abort();
    this.#view?.abort();
  }

  show(status, wanted) {
    this.status = status;
    const tab = Object.hasOwn(VIEWS, wanted ?? "") ? wanted : "transcript";
    const tabs = ["transcript", "jobs", "files", ...(this.#hasDisplay || tab === "desktop" ? ["desktop"] : [])];
    const link = (name) =>
      element("a", { href: `#/${this.name}/${name}`, "data-key": name, "aria-current": name === tab && "page" }, name[0].toUpperCase() + name.slice(1));
    redraw(this.#header, status ?? null, () => this.#describe());
    redraw(this.#tabs, [tabs, tab], () => tabs.map(link));
    this.transcript.setShown(tab === "transcript");
    this.#place.hidden = tab === "transcript";
    redraw(this.#place, [tab, this.isRunning], () => {
      this.#view?.abort();
      this.#view = new AbortController();
      if (!this.isRunning) return empty(`${this.name} is not running. The console does not wake it.`);
      return VIEWS[tab]?.(this.name, this.#view.signal);
    });
    this.#lookForDisplay();
  }

  /** Once for each generation: each call counts as use, and would keep the sandbox from being idle. */
  async #lookForDisplay() {
    if (!this.isRunning || this.#askedInGeneration >= this.status.generation) return;
    this.#askedInGeneration = this.status.generation;
    const platform = await tool(this.name, "platform", {}).catch(() => ({}));
    this.#hasDisplay = platform.displays?.length > 0;
  }

  #describe() {
    const { state = "not_found", cause, caveat, labels = {}, expires, ...status } = this.status ?? {};
    const facts = {
      Backend: status.backend,
      Image: status.image,
      Workspace: status.workspace,
      User: status.user,
      Network: status.network,
      Ports: status.ports?.map((port) => `${port.port}/${port.protocol} at ${port.host_address}:${port.host_port}`).join(", "),
      Generation: status.generation?.toString(),
      Expires: expires && new Date(expires).toLocaleString(),
      Labels: Object.entries(labels).map((pair) => pair.join("=")).join(" "),
    };
    const fact = ([term, value]) => value && element("div", {}, element("dt", {}, term), element("dd", {}, value));
    return [
      element("div", { class: "title" }, element("h1", {}, this.name), badge(state), cause && element("span", { class: "faint" }, cause)),
      element("dl", { class: "facts" }, Object.entries(facts).map(fact)),
      caveat && element("p", { class: "wary" }, caveat),
    ];
  }
}
