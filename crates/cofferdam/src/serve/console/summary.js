// How a sandbox is shown at a glance, in the fleet and on its own page.

import { badge, element, plain } from "./dom.js";
import { link } from "./route.js";

export const BROKEN = ["gone", "workspace_lost", "unreachable"];

/** While the server is silent, nothing is known to run. */
export const isStale = () => document.body.classList.contains("stale");

export function stateOf({ removed, state }) {
  if (removed) return "removed";
  return isStale() ? "unknown" : (state ?? "unknown");
}

export const stateBadge = (summary) => badge(stateOf(summary));

export const pairs = (labels = {}) => Object.entries(labels).map((pair) => pair.join("="));

/** Each leads to the sandboxes that have it too. */
export function labelLinks(labels) {
  const one = (pair) =>
    element("a", { class: "label", href: link("", "", { search: pair }), "data-key": pair }, plain(pair));
  return pairs(labels).map(one);
}

/** Leads to the transcript, filtered to `failures` or `repairs`. */
export function tallyLink(summary, only, text) {
  if (!summary[only]) return element("span", { class: "faint" }, text);
  const href = link(summary.name, "transcript", { only });
  return element("a", { class: only === "failures" ? "bad" : "wary", href, "data-key": only }, text);
}
