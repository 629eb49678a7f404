// All sandboxes: searched, filtered and sorted here, and drawn a page at a time.

import { remove, stop } from "./actions.js";
import { get, poll } from "./api.js";
import {
  arrange,
  button,
  cell,
  clock,
  element,
  empty,
  fill,
  redraw,
  searchBox,
  select,
  showTrouble,
  table,
} from "./dom.js";
import { amend, link } from "./route.js";
import { BROKEN, labelLinks, pairs, stateBadge, stateOf, tallyLink } from "./summary.js";

const PAGE = 100;
const FILTERS = {
  "": ["Any state", () => true],
  running: ["Running", (summary) => stateOf(summary) === "running"],
  stopped: ["Stopped", ({ state }) => state === "stopped"],
  broken: ["Broken", ({ state }) => BROKEN.includes(state)],
  failures: ["With failures", ({ failures }) => failures > 0],
  repairs: ["With repairs", ({ repairs }) => repairs > 0],
};
const ORDERS = { "": "By name", active_ms: "Latest first", failures: "Most failures first" };
const { compare } = new Intl.Collator(undefined, { numeric: true });

/** `key=value` is a whole label. Any other word is a part of the name, the image or a label. */
function hasWords(summary, search) {
  const labels = pairs(summary.labels).map((pair) => pair.toLowerCase());
  if (labels.includes(search)) return true;
  const text = [summary.name, summary.kind, ...labels].join("\n").toLowerCase();
  return search
    .split(/\s+/)
    .every((word) => (/.=./.test(word) ? labels.includes(word) : text.includes(word)));
}

function found(all, { search = "", state, order }) {
  const [, isWanted] = Object.hasOwn(FILTERS, state) ? FILTERS[state] : FILTERS[""];
  const kept = all.filter((summary) => isWanted(summary) && hasWords(summary, search.trim().toLowerCase()));
  // A group goes as one, by its highest member.
  const [ranks, lead] = [new Map(), ({ group, name }) => group ?? name];
  for (const summary of kept)
    ranks.set(lead(summary), Math.max(ranks.get(lead(summary)) ?? 0, +summary[order] || 0));
  const rank = (summary) => ranks.get(lead(summary));
  return kept.sort((a, b) => rank(b) - rank(a) || compare(lead(a), lead(b)) || compare(a.name, b.name));
}

export function fleetPage(signal) {
  let [all, fields, matching, rows, wasRearranged] = [null, {}, [], new Map(), true];
  const chosen = new Set();
  const filter = (name) => (value) => amend({ [name]: value, page: "" });
  const choices = Object.fromEntries(Object.entries(FILTERS).map(([value, [text]]) => [value, text]));
  const controls = {
    search: searchBox("Search names and labels", filter("search")),
    state: select("State", choices, filter("state")),
    order: select("Order", ORDERS, filter("order")),
  };
  const removed = element("input", {
    type: "checkbox",
    change: () => filter("removed")(removed.checked || ""),
  });
  const choose = (summaries, isChosen) => {
    for (const { id, removed } of summaries) isChosen && !removed ? chosen.add(id) : chosen.delete(id);
    draw();
  };
  const everyone = element("input", {
    type: "checkbox",
    "aria-label": "Select all that match",
    change: () => choose(matching, everyone.checked),
  });
  const onChosen = (action) => async () => {
    await action(matching.filter(({ id }) => chosen.has(id)));
    wasRearranged = true;
    refresh();
  };
  const actions = [button("Stop", onChosen(stop)), button("Remove", onChosen(remove), { class: "danger" })];
  const [totals, trouble, notice, pager] = ["p", "div", "div", "nav"].map((tag) => element(tag));
  const body = element("tbody", { pointerleave: () => draw() });
  const list = table(
    [everyone, "Name", "State", "Labels", "Calls", "Failures", "Repairs", "Last entry"],
    body,
  );
  list.className = "fleet";
  pager.setAttribute("aria-label", "Pages");
  notice.append(empty("Loading…"));

  function cells(summary) {
    const { name, group } = summary;
    const change = ({ target }) => choose([summary], target.checked);
    const box = element("input", {
      type: "checkbox",
      "aria-label": `Select ${name}`,
      "data-key": "select",
      change,
    });
    box.disabled = summary.removed;
    const title = element("a", { href: link(name), "data-key": "name" }, name);
    return [
      cell("narrow", box),
      cell(group && group !== name && "member", title, element("small", {}, summary.kind)),
      cell("", stateBadge(summary)),
      cell("", labelLinks(summary.labels)),
      cell("number", summary.calls.toLocaleString()),
      ...["failures", "repairs"].map((only) =>
        cell("number", tallyLink(summary, only, summary[only].toLocaleString())),
      ),
      cell("faint", summary.active_ms > 0 && clock(summary.active_ms)),
    ];
  }

  /** Under the pointer no row moves. New ones come last, and those that have gone keep their places. */
  function inPlace(wanted) {
    if (wasRearranged || !body.matches(":hover")) return wanted;
    const now = new Map(all.map((summary) => [summary.name, summary]));
    const old = [...rows].map(([name, { summary }]) => now.get(name) ?? { ...summary, removed: true });
    return [...old, ...wanted.filter(({ name }) => !rows.has(name))].slice(0, 2 * PAGE);
  }

  function draw() {
    if (!all) return;
    matching = found(all, fields);
    const choosable = new Set(matching.filter((summary) => !summary.removed).map(({ id }) => id));
    for (const id of chosen) if (!choosable.has(id)) chosen.delete(id);
    const pages = Math.ceil(matching.length / PAGE);
    const page = Math.max(1, Math.min(Math.floor(fields.page) || 1, pages));
    const shown = inPlace(matching.slice((page - 1) * PAGE, page * PAGE));
    rows = new Map(
      shown.map((summary) => [
        summary.name,
        { summary, node: rows.get(summary.name)?.node ?? element("tr") },
      ]),
    );
    wasRearranged = false;
    for (const { summary, node } of rows.values()) {
      redraw(node, [summary, stateOf(summary)], () => cells(summary));
      node.querySelector("input").checked = chosen.has(summary.id);
    }
    arrange(
      body,
      [...rows.values()].map(({ node }) => node),
    );
    list.hidden = rows.size === 0;
    everyone.checked = chosen.size > 0 && chosen.size === choosable.size;
    for (const action of actions) action.disabled = chosen.size === 0;

    const number = (filter) => all.filter(FILTERS[filter][1]).length.toLocaleString();
    const kinds = ["running", "broken", "failures"].map(
      (it) => `${number(it)} ${FILTERS[it][0].toLowerCase()}`,
    );
    const selected = chosen.size ? ` · ${chosen.size.toLocaleString()} selected` : "";
    totals.textContent = `${matching.length.toLocaleString()} of ${number("")} shown · ${kinds.join(" · ")}${selected}`;
    const nothing = all.length
      ? "None matches."
      : "You have no sandboxes. They appear here as they are made.";
    redraw(notice, [rows.size > 0, nothing], () => rows.size === 0 && empty(nothing));
    const turn = (text, to) =>
      to >= 1 &&
      to <= pages &&
      element("a", { href: link("", "", { ...fields, page: to }), "data-key": text }, text);
    redraw(pager, [page, pages, fields], () => {
      return pages > 1 && [turn("Previous", page - 1), ` Page ${page} of ${pages} `, turn("Next", page + 1)];
    });
  }

  const refresh = poll(signal, 2000, async () => {
    try {
      all = await get("v1/overview", { removed: fields.removed && true });
      showTrouble(trouble, null);
    } catch (error) {
      showTrouble(trouble, error);
    }
    draw();
  });

  const bar = element(
    "div",
    { class: "bar" },
    Object.values(controls),
    element("label", {}, removed, " Show removed"),
  );
  bar.append(element("span", { class: "buttons end" }, actions));
  const view = element("div", { class: "view" }, trouble, list, notice, pager);
  return {
    nodes: [
      element("header", { class: "title" }, element("h1", {}, "Sandboxes"), totals),
      element("section", { class: "panel" }, bar, view),
    ],
    show(place) {
      if (place.fields.removed !== fields.removed) refresh();
      [fields, wasRearranged] = [place.fields, true];
      for (const [name, control] of Object.entries(controls)) fill(control, fields[name]);
      removed.checked = Boolean(fields.removed);
      draw();
    },
  };
}
