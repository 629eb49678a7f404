// A sandbox's latest repairs, newest first.

import { at, get, poll } from "./api.js";
import { clock, element, plain, redraw, words } from "./dom.js";
import { link } from "./route.js";
import { BROKEN, stateOf } from "./summary.js";

const SHOWN = 50;

export const losses = (lost) => `Lost: ${lost.map(words).join(", ") || "nothing"}`;

export function repairsPanel(sandbox, signal) {
  const [note, list] = [element("div"), element("ol")];
  let known = 0;

  function item({ seq, action, cause, lost, time }) {
    const href = link(sandbox.name, "transcript", { at: seq });
    return element(
      "li",
      { class: lost.length && "lossy" },
      element(
        "p",
        {},
        element("b", {}, words(action)),
        " ",
        element("a", { href, "data-key": seq }, clock(time)),
      ),
      element("p", {}, plain(cause)),
      element("p", { class: lost.length ? "wary" : "faint" }, losses(lost)),
    );
  }

  function remark(summary) {
    const state = stateOf(summary);
    if (BROKEN.includes(state)) return element("p", { class: "bad" }, `It is broken now: ${words(state)}.`);
    const all = element("a", { href: link(sandbox.name, "transcript", { only: "repairs" }) }, "see them all");
    if (summary.repairs > SHOWN) return element("p", {}, `These are the last ${SHOWN}; `, all, ".");
    return summary.repairs === 0 && element("p", { class: "faint" }, "None has been made.");
  }

  poll(signal, 500, async () => {
    const { summary } = sandbox;
    if (!summary) return;
    redraw(note, [stateOf(summary), summary.repairs], () => remark(summary));
    if (summary.repairs === known) return;
    const page = await get(at(sandbox.name, "/history"), { only: "repairs", limit: SHOWN }).catch(() => null);
    if (!page) return;
    known = summary.repairs;
    redraw(list, known, () => page.items.reverse().map(item));
  });
  const attributes = { class: "repairs", "aria-label": "Repairs", tabindex: "0" };
  return element("aside", attributes, element("h2", {}, "Repairs"), note, list);
}
