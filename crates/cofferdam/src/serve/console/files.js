// A file browser. A file is shown as text or saved as bytes, and never opened by the browser as what it claims to be.
//
// A path is held percent-encoded, since its bytes need not be UTF-8.

import { at, look, PASSIVELY, poll, query, request, soon } from "./api.js";
import { button, cell, clock, element, empty, fill, plain, problem, searchBox, table } from "./dom.js";
import { amend, link } from "./route.js";

const PAGE = 1000;
const MOST_LISTED = 100_000;
const SHOWN_BYTES = 200_000;
const UNTIL_REPAIRED = [
  "guest_unavailable",
  "sandbox_stopped",
  "sandbox_paused",
  "sandbox_gone",
  "workspace_lost",
];

function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log10(bytes || 1) / 3));
  return `${(bytes / 1000 ** power).toFixed(power && 1)} ${["B", "kB", "MB", "GB"][power]}`;
}

function encodedName({ path, path_bytes }) {
  if (!path_bytes) return encodeURIComponent(path.split("/").at(-1));
  const own = path_bytes.slice(path_bytes.lastIndexOf(47) + 1);
  const one = (byte) =>
    byte < 128 ? encodeURIComponent(String.fromCharCode(byte)) : `%${byte.toString(16).toUpperCase()}`;
  return own.map(one).join("");
}

/** A name that is not UTF-8 is shown as it is held, so that two such can be told apart. */
function readable(name) {
  try {
    return plain(decodeURIComponent(name));
  } catch {
    return name;
  }
}

export function filesView({ name }, signal) {
  const [steps, save] = [element("nav", { "aria-label": "Path" }), element("span")];
  const filter = searchBox("Filter by name", (search) => amend({ search, page: "" }));
  const content = element("div", { class: "view", tabindex: "-1" }, empty("Loading…"));
  let [fields, isDue, takesFocus] = [null, false, false];
  const to = (parts, text) =>
    element("a", { class: "mono", href: link(name, "files", { path: parts.join("/") }) }, text);
  const read = (path, more) =>
    at(name, `/files${query({ ...PASSIVELY, path, percent_encoded: true, ...more })}`);

  async function download(path, fileName) {
    try {
      const response = await request(read(path, { patience: 30 }));
      const href = URL.createObjectURL(
        new Blob([await response.blob()], { type: "application/octet-stream" }),
      );
      element("a", { href, download: fileName }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60000);
    } catch (error) {
      content.prepend(problem(error));
    }
  }

  async function folder(path, parts, { search, page: asked }) {
    const page = Math.max(1, Math.min(Math.floor(asked) || 1, MOST_LISTED / PAGE));
    const glob = search ? [`*${search.replace(/[\\*?[\]{}!]/g, "\\$&")}*`] : [];
    const wanted = { path, percent_encoded: true, depth: 1, no_ignore: true, glob, limit: page * PAGE };
    const { entries, truncated } = await look(at(name, "/files/list"), wanted);
    const row = (entry) => {
      const own = encodedName(entry);
      const title = to([...parts, own], readable(own) + (entry.kind === "directory" ? "/" : ""));
      return element(
        "tr",
        {},
        cell("", title, entry.target && plain(` → ${entry.target}`)),
        cell("narrow", entry.kind === "file" && size(entry.size)),
        cell("narrow faint", clock(entry.modified)),
      );
    };
    const rows = entries.slice((page - 1) * PAGE).map(row);
    if (!rows.length) return [empty(search ? "No name has that in it." : "This folder is empty.")];
    const turn = (text, page) => element("a", { href: link(name, "files", { ...fields, page }) }, text);
    const next = page * PAGE < MOST_LISTED ? turn("Next", page + 1) : "Filter by name to find the rest.";
    const pages = [page > 1 && turn("Previous", page - 1), ` Page ${page} `, truncated && next];
    const pager = (page > 1 || truncated) && element("nav", { "aria-label": "Pages" }, pages);
    return [pager, table(["Name", "Size", "Changed"], element("tbody", {}, rows))];
  }

  async function file(path) {
    const bytes = new Uint8Array(
      await (await request(read(path, { length: SHOWN_BYTES + 1 }), soon())).arrayBuffer(),
    );
    if (bytes.includes(0)) return [empty("This file is not text.")];
    if (bytes.length === 0) return [empty("This file is empty.")];
    const text = plain(new TextDecoder().decode(bytes).replaceAll("\r\n", "\n"));
    return [
      element("pre", { class: "terminal" }, text),
      bytes.length > SHOWN_BYTES && empty("Only the beginning is shown."),
    ];
  }

  async function load(place) {
    const parts = (place.path ?? "").split("/").filter(Boolean);
    const path = [".", ...parts].join("/");
    const trail = parts.flatMap((part, index) => [" / ", to(parts.slice(0, index + 1), readable(part))]);
    steps.replaceChildren(to([], "workspace"), ...trail);
    save.replaceChildren();
    try {
      const nodes = await file(path);
      filter.hidden = true;
      save.replaceChildren(button("Download", () => download(path, readable(parts.at(-1)))));
      return nodes;
    } catch (error) {
      if (error.code !== "is_directory") throw error;
      filter.hidden = false;
      return folder(path, parts, place);
    }
  }

  const refresh = poll(signal, 2000, async () => {
    if (!isDue) return;
    isDue = false;
    const nodes = await load(fields).catch((error) => {
      const isPassing = error.retryable || !error.code || UNTIL_REPAIRED.includes(error.code);
      isDue ||= isPassing;
      // Its hint is for a program.
      if (error.code === "not_found") return [empty(plain(error.message))];
      return [problem(error, isPassing && "The console keeps trying.")];
    });
    content.replaceChildren(...nodes.filter(Boolean));
    if (takesFocus) (content.querySelector("td a") ?? content).focus();
    takesFocus = false;
  });

  const reload = () => {
    isDue = true;
    refresh();
  };
  return {
    nodes: [
      element(
        "div",
        { class: "bar" },
        steps,
        element("span", { class: "buttons end" }, filter, save, button("Refresh", reload)),
      ),
      content,
    ],
    show(now) {
      if (JSON.stringify(now) === JSON.stringify(fields)) return;
      takesFocus = Boolean(fields) && now.search === fields.search;
      fields = now;
      fill(filter, now.search);
      reload();
    },
  };
}
