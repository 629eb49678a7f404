// A window onto the transcript. The server searches it, and only some hundreds of entries are here at a time.

import { at, get, poll } from "./api.js";
import { arrange, button, element, empty, fill, redraw, searchBox, select, showTrouble } from "./dom.js";
import { Entry } from "./entry.js";
import { amend } from "./route.js";

const KEPT = 400;
const SORTS = { "": "Everything", failures: "Failures", repairs: "Repairs", blocked: "Blocked hosts" };
/** Of the running commands that are out of sight, this many have their output fetched in each round. */
const UNSEEN_PER_ROUND = 4;

export function transcriptView(sandbox, signal) {
  /** `wanted` is where to go at the next round: "earlier", "later", or a place to begin anew. */
  let [entries, fields, wanted, last] = [[], null, null, 0];
  let [hasEarlier, hasLater, isFollowing] = [false, false, true];
  const go = (where) => () => {
    wanted = where;
    refresh();
  };
  const [earlier, later] = [button("Earlier", go("earlier")), button("Later", go("later"))];
  const [list, notice, trouble] = [
    element("div", { class: "terminal" }),
    element("div", {}, empty("Loading…")),
    element("div"),
  ];
  const attributes = {
    class: "view log",
    role: "log",
    "aria-label": "Transcript",
    "aria-live": "off",
    tabindex: "0",
  };
  const log = element("div", attributes, earlier, list, later, notice);
  earlier.hidden = later.hidden = true;
  const controls = {
    search: searchBox("Search commands and output", (search) => amend({ search, at: "" })),
    only: select("Show", SORTS, (only) => amend({ only, at: "" })),
  };
  const ends = element(
    "span",
    { class: "buttons end" },
    button("First", go({ after: 0 })),
    button("Latest", go({})),
  );

  log.addEventListener("scroll", () => {
    const below = log.scrollHeight - log.scrollTop - log.clientHeight;
    isFollowing = below < 4 && !hasLater;
    if (wanted) return;
    if (log.scrollTop < 200 && hasEarlier) go("earlier")();
    else if (below < 200 && hasLater) go("later")();
  });

  function ask(place) {
    const only = Object.hasOwn(SORTS, fields.only) ? fields.only : "";
    return get(at(sandbox.name, "/history"), { search: fields.search, only, ...place });
  }

  /** Makes a change that leaves what is in sight where it is, or else stays at the end. */
  function inPlace(change) {
    const anchor = entries.find(
      (entry) => entry.node.offsetTop + entry.node.offsetHeight > log.scrollTop,
    )?.node;
    const top = anchor?.offsetTop;
    change();
    if (isFollowing) log.scrollTop = log.scrollHeight;
    else if (anchor?.isConnected && anchor.offsetTop !== top) log.scrollTop += anchor.offsetTop - top;
  }

  function merge(items, dropsEarlier) {
    const bySeq = new Map(entries.map((entry) => [entry.item.seq, entry]));
    for (const item of items) {
      if (bySeq.has(item.seq)) bySeq.get(item.seq).item = item;
      else bySeq.set(item.seq, new Entry(sandbox, item, () => (isFollowing = false)));
    }
    entries = [...bySeq.values()].sort((one, other) => one.item.seq - other.item.seq);
    if (entries.length > KEPT) {
      entries = dropsEarlier ? entries.slice(-KEPT) : entries.slice(0, KEPT);
      if (dropsEarlier) hasEarlier = true;
      else hasLater = true;
    }
    for (const entry of entries) entry.draw(entry.item.seq === Number(fields.at));
    arrange(
      list,
      entries.map((entry) => entry.node),
    );
    [earlier.hidden, later.hidden] = [!hasEarlier, !hasLater];
    const nothing =
      fields.search || fields.only
        ? "Nothing in the transcript matches."
        : "No commands yet. They appear here as they run.";
    const isBare = !hasEarlier && !hasLater && entries.every(({ item }) => item.event === "up");
    redraw(notice, isBare && nothing, () => isBare && empty(nothing));
  }

  /** `around` is an entry's number. */
  async function begin({ around, after }) {
    const page = await ask(around ? { before: around + 1, limit: 50 } : { after });
    const rest = around
      ? await ask({ after: around, limit: 50 })
      : { items: [], more: after === 0 && page.more };
    entries = entries.filter(({ item }) =>
      [...page.items, ...rest.items].some(({ seq }) => seq === item.seq),
    );
    [last, hasEarlier, hasLater] = [page.last, after !== 0 && page.more, rest.more];
    isFollowing = !around && after !== 0;
    merge([...page.items, ...rest.items]);
    log.scrollTop = isFollowing ? log.scrollHeight : 0;
    entries.find(({ item }) => item.seq === around)?.reveal();
  }

  async function extend(isBack) {
    const page = await ask(isBack ? { before: entries[0].item.seq } : { after: entries.at(-1).item.seq });
    if (isBack) hasEarlier = page.more;
    else hasLater = page.more;
    inPlace(() => {
      isFollowing = false;
      merge(page.items, !isBack);
    });
  }

  async function catchUp() {
    const page = await ask({ changed_since: last, limit: KEPT });
    if (page.more && isFollowing) return begin({});
    hasLater ||= page.more;
    last = page.last;
    const [first, final] = [entries[0]?.item.seq, entries.at(-1)?.item.seq];
    const fits = ({ seq }) => !(hasEarlier && seq < first) && !(hasLater && seq > final);
    inPlace(() => merge(page.items.filter(fits), isFollowing));
  }

  const refresh = poll(signal, 700, async () => {
    const now = wanted;
    try {
      if (typeof now === "string") await extend(now === "earlier");
      else await (now ? begin(now) : catchUp());
      if (wanted === now) wanted = null;
      showTrouble(trouble, null);
    } catch (error) {
      showTrouble(trouble, error);
    }
  });

  poll(signal, 700, async () => {
    const running = entries.filter((entry) => sandbox.isRunning && entry.isRunning);
    const isSeen = ({ node }) =>
      node.offsetTop < log.scrollTop + log.clientHeight && node.offsetTop + node.offsetHeight > log.scrollTop;
    const unseen = running
      .filter((entry) => !isSeen(entry))
      .sort((one, other) => one.watchedAt - other.watchedAt);
    for (const entry of [...running.filter(isSeen), ...unseen.slice(0, UNSEEN_PER_ROUND)]) {
      await entry.watch();
      inPlace(() => entry.draw(entry.item.seq === Number(fields.at)));
    }
  });

  return {
    nodes: [element("div", { class: "bar" }, Object.values(controls), ends), trouble, log],
    show(now) {
      if (JSON.stringify(now) === JSON.stringify(fields)) return;
      fields = now;
      for (const [name, control] of Object.entries(controls)) fill(control, fields[name]);
      go({ around: /^\d{1,15}$/.test(fields.at) ? Number(fields.at) : undefined })();
    },
  };
}
