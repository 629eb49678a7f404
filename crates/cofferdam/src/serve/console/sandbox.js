// One sandbox: its facts, its repairs, and a tab at a time.

import { remove, start, stop } from "./actions.js";
import { at, get, PASSIVELY, poll } from "./api.js";
import { desktopView } from "./desktop.js";
import { button, clock, count, element, empty, plain, redraw, showTrouble } from "./dom.js";
import { filesView } from "./files.js";
import { jobsView } from "./jobs.js";
import { repairsPanel } from "./repairs.js";
import { link } from "./route.js";
import { snapshotsView } from "./snapshots.js";
import { labelLinks, stateBadge, stateOf, tallyLink } from "./summary.js";
import { transcriptView } from "./transcript.js";

/** Each takes the sandbox and a signal, and gives its `nodes`, and perhaps a `show` for the address's fields. */
const VIEWS = {
  transcript: transcriptView,
  jobs: jobsView,
  files: filesView,
  snapshots: snapshotsView,
  desktop: desktopView,
};
const NEED_IT_RUNNING = ["jobs", "files", "desktop"];

function facts({ status, summary }) {
  const member = (name) => element("a", { href: link(name), "data-key": name }, name);
  const all = {
    Backend: status?.backend,
    Image: status?.image,
    Workspace: status?.workspace,
    User: status?.user,
    Network: status && [status.network, ...status.allow].join(" "),
    Ports: status?.ports
      .map((it) => `${it.port}/${it.protocol} at ${it.host_address}:${it.host_port}`)
      .join(", "),
    Generation: status?.generation.toString(),
    Expires: status?.expires && clock(status.expires),
    Group: Object.values(status?.group?.members ?? {}).map(member),
    Labels: labelLinks(summary.labels),
  };
  const known = Object.entries(all).filter(([, value]) => value && value.length !== 0);
  const fact = ([term, value]) => element("div", {}, element("dt", {}, term), element("dd", {}, value));
  return element("dl", { class: "facts" }, known.map(fact));
}

export function sandboxPage(signal, name) {
  /** What the views go by. `summary` is undefined until it is known, and null if there is no such sandbox. */
  const sandbox = {
    name,
    summary: undefined,
    status: null,
    snapshots: [],
    hasDisplay: false,
    isRunning: false,
  };
  const [header, trouble, content] = [
    element("header"),
    element("div"),
    element("div", { class: "content" }),
  ];
  const tabs = element("nav", { class: "tabs", "aria-label": "Views" });
  const repairs = repairsPanel(sandbox, signal);
  let [place, view, closeView] = [null, null, () => {}];
  signal.addEventListener("abort", () => closeView());

  function heading() {
    const { summary, status } = sandbox;
    const title = [
      element("a", { href: link(), "data-key": "all" }, "Sandboxes"),
      "/",
      element("h1", {}, name),
    ];
    if (!summary) return element("div", { class: "title" }, title);
    const then = (action) => () => action().then(refresh);
    const actions = !summary.removed && [
      sandbox.isRunning
        ? button(
            "Stop",
            then(() => stop([summary])),
          )
        : button(
            "Start",
            then(() => start(summary)),
          ),
      button(
        "Remove",
        then(() => remove([summary])),
        { class: "danger" },
      ),
    ];
    const tallies = [
      tallyLink(summary, "failures", count(summary.failures, "failure")),
      tallyLink(summary, "repairs", count(summary.repairs, "repair")),
    ];
    title.push(
      stateBadge(summary),
      element("span", { class: "faint" }, count(summary.calls, "call")),
      ...tallies,
    );
    return [
      element("div", { class: "title" }, title, element("span", { class: "buttons end" }, actions)),
      status?.cause && element("p", { class: "faint" }, plain(status.cause)),
      facts(sandbox),
      status?.caveat && element("p", { class: "wary" }, plain(status.caveat)),
    ];
  }

  function obstacle(tab) {
    if (sandbox.summary === undefined) return "Loading…";
    if (sandbox.summary === null) return `There is no sandbox ${name}, and no transcript of one.`;
    if (tab !== "transcript" && sandbox.summary.removed)
      return `${name} was removed. Only its transcript is left.`;
    return (
      NEED_IT_RUNNING.includes(tab) &&
      !sandbox.isRunning &&
      `${name} is not running, and looking does not wake it.`
    );
  }

  function draw() {
    if (signal.aborted) return;
    const tab = Object.hasOwn(VIEWS, place.tab) ? place.tab : "transcript";
    const names = Object.keys(VIEWS).filter((it) => it !== "desktop" || sandbox.hasDisplay || tab === it);
    const one = (it) => {
      const attributes = { href: link(name, it), "data-key": it, "aria-current": it === tab && "page" };
      return element("a", attributes, it[0].toUpperCase() + it.slice(1));
    };
    redraw(header, [sandbox.summary, sandbox.status, sandbox.summary && stateOf(sandbox.summary)], heading);
    redraw(tabs, [names, tab], () => names.map(one));
    redraw(content, [tab, obstacle(tab)], () => {
      const closed = new AbortController();
      closeView();
      closeView = () => closed.abort();
      view = obstacle(tab) ? { nodes: empty(obstacle(tab)) } : VIEWS[tab](sandbox, closed.signal);
      return view.nodes;
    });
    view.show?.(place.fields);
  }

  const refresh = poll(signal, 1500, async () => {
    try {
      const [summary = null] = await get("v1/overview", { name });
      if (summary?.removed !== false) Object.assign(sandbox, { status: null, snapshots: [] });
      Object.assign(sandbox, { summary, isRunning: summary?.state === "running" });
      showTrouble(trouble, null);
    } catch (error) {
      showTrouble(trouble, error);
    }
    if (!sandbox.status) refreshFacts();
    draw();
  });

  // These may be slow where the backend is, and the transcript does not wait for them.
  const refreshFacts = poll(signal, 2500, async () => {
    if (sandbox.summary?.removed !== false) return;
    sandbox.snapshots = await get(at(name, "/snapshots"), PASSIVELY).catch(() => sandbox.snapshots);
    sandbox.status = await get(at(name), PASSIVELY).catch(() => sandbox.status);
    draw();
    const platform = sandbox.isRunning && (await get(at(name, "/platform"), PASSIVELY).catch(() => null));
    if (platform) sandbox.hasDisplay = platform.displays.length > 0;
    draw();
  });

  const panel = element("section", { class: "panel" }, tabs, content);
  return {
    nodes: [header, trouble, element("div", { class: "body" }, panel, repairs)],
    show(now) {
      place = now;
      draw();
    },
  };
}
