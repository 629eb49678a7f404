// A sandbox's snapshots: as lines in its transcript, and as a list.

import { snapshotButtons } from "./actions.js";
import { cell, clock, count, element, empty, plain, redraw, table } from "./dom.js";
import { link } from "./route.js";

const REASONS = {
  asked: "asked for",
  fork: "for a fork",
  copy: "of the copied folder",
  start: "at the start",
  track: "after a call",
  restore: "before a restore",
  apply: "before an apply",
};

const title = ({ id, label }) => plain(label ?? id);
const reason = (snapshot) => REASONS[snapshot.reason] ?? snapshot.reason;

export function snapshotLine(summary, snapshot) {
  const text = `◆ Snapshot ${title(snapshot)}, ${reason(snapshot)}`;
  return element("p", { class: "snapshot" }, text, snapshotButtons(summary, snapshot.id, title(snapshot)));
}

export function snapshotsView(sandbox) {
  const view = element("div", { class: "view" });
  const callOf = ({ call }) => link(sandbox.name, "transcript", { search: call });
  const row = (snapshot) =>
    element(
      "tr",
      {},
      cell("mono", title(snapshot)),
      cell("", snapshot.call ? element("a", { href: callOf(snapshot) }, reason(snapshot)) : reason(snapshot)),
      cell("", `${snapshot.covers.join(" and ")}, ${count(snapshot.paths, "path")}`),
      cell("narrow faint", clock(snapshot.created)),
      cell("narrow", snapshotButtons(sandbox.summary, snapshot.id, title(snapshot))),
    );
  const draw = () =>
    sandbox.snapshots.length
      ? table(
          ["Snapshot", "Taken", "Holds", "Time", "Actions"],
          element("tbody", {}, sandbox.snapshots.map(row)),
        )
      : empty("No snapshots. Take one with `cofferdam snapshot`, or make the sandbox with --track.");
  return { nodes: view, show: () => redraw(view, sandbox.snapshots, draw) };
}
