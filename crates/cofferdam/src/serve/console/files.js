// A file browser. A file is shown as text or saved as bytes, and never opened by the browser as what it claims to be.

import { QUIETLY, at, request, tool } from "./api.js";
import { element, empty, plain, problem, table } from "./dom.js";

const LISTED = 1000;

function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log10(bytes || 1) / 3));
  return `${(bytes / 1000 ** power).toFixed(power && 1)} ${["B", "kB", "MB", "GB"][power]}`;
}

export function filesView(name) {
  const [bar, content] = [element("nav", { class: "bar", "aria-label": "Path" }), element("div", { tabindex: "-1" })];
  let latest = 0;

  const link = (text, parts) => element("button", { class: "link mono", click: () => open(parts, true) }, plain(text));

  async function download(path, fileName) {
    try {
      const response = await request(at(name, `/files?${new URLSearchParams({ ...QUIETLY, path })}`));
      const href = URL.createObjectURL(new Blob([await response.blob()], { type: "application/octet-stream" }));
      element("a", { href, download: fileName }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60000);
    } catch (error) {
      content.prepend(problem(error));
    }
  }

  async function folder(path, parts) {
    const { entries, truncated } = await tool(name, "list_files", { path, depth: 1, no_ignore: true, limit: LISTED });
    const isFolder = (entry) => entry.kind === "directory";
    const row = (entry) => {
      const own = entry.path.split("/").at(-1);
      return element(
        "tr",
        {},
        element("td", {}, link(own + (isFolder(entry) ? "/" : ""), [...parts, own]), entry.target && plain(` → ${entry.target}`)),
        element("td", { class: "narrow" }, entry.kind === "file" && size(entry.size)),
        element("td", { class: "narrow faint" }, new Date(entry.modified).toLocaleString()),
      );
    };
    if (!entries.length) return [empty("This folder is empty.")];
    const rows = entries.sort((one, other) => isFolder(other) - isFolder(one)).map(row);
    return [table(["Name", "Size", "Changed"], rows), truncated ? empty(`Only the first ${LISTED} are shown.`) : ""];
  }

  async function load(path, parts) {
    const file = await tool(name, "read_file", { path, max_output: 200000 }).catch((error) => {
      if (error.code !== "is_directory") throw error;
    });
    if (!file) return { nodes: await folder(path, parts) };
    const save = element("button", { class: "end", click: () => download(path, parts.at(-1)) }, `Download, ${size(file.size)}`);
    if (file.content.includes("\0")) return { save, nodes: [empty("This file is not text.")] };
    const text = file.size ? element("pre", { class: "terminal" }, plain(file.content.replaceAll("\r\n", "\n"))) : empty("This file is empty.");
    return { save, nodes: [text, file.truncated ? empty("Only the beginning is shown.") : ""] };
  }

  async function open(parts, takesFocus) {
    const turn = ++latest;
    const { nodes, save } = await load([".", ...parts].join("/"), parts).catch((error) => ({ nodes: [problem(error)] }));
    if (turn !== latest) return;
    const steps = parts.flatMap((part, index) => ["/", link(part, parts.slice(0, index + 1))]);
    bar.replaceChildren(link("workspace", []), ...steps, save ?? "");
    content.replaceChildren(...nodes);
    if (takesFocus) (content.querySelector("button") ?? content).focus();
  }

  content.append(empty("Loading…"));
  open([], false);
  return [bar, content];
}
