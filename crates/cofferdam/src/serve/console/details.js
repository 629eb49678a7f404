// What a call did: the hosts that were asked for, and the files that it changed.

import { snapshotButtons } from "./actions.js";
import { element, plain, words } from "./dom.js";
import { pairs } from "./summary.js";

const SHOWN_LINES = 3000;
const KINDS = [
  [/^diff /, "file"],
  [/^(--- |\+\+\+ |index |(new|deleted) file |(old|new) mode )/, "faint"],
  [/^@@/, "place"],
  [/^\+/, "added"],
  [/^-/, "deleted"],
];

function diff(patch) {
  const lines = patch
    .replace(/^GIT binary patch\n.*?(?=^diff |(?!.))/gms, "Binary file\n")
    .trimEnd()
    .split("\n");
  let isInHunk = false;
  const one = (text) => {
    isInHunk = text.startsWith("@@") || (isInHunk && !text.startsWith("diff "));
    const kind = KINDS.slice(isInHunk ? 2 : 0).find(([pattern]) => pattern.test(text))?.[1];
    return element("span", { class: kind }, `${plain(text.replace(/\r$/, ""))}\n`);
  };
  const rest =
    lines.length > SHOWN_LINES &&
    `… ${(lines.length - SHOWN_LINES).toLocaleString()} more lines; \`cofferdam diff\` gives all`;
  return element("pre", { class: "diff" }, lines.slice(0, SHOWN_LINES).map(one), rest);
}

function host({ host, port, allowed, cause }) {
  const verdict = allowed ? (cause ? "could not reach" : "reached") : "was refused";
  const text = `${verdict} ${host}:${port}${cause ? `: ${cause}` : ""}`;
  return element("li", { class: (!allowed || cause) && "wary" }, plain(text));
}

export function details(summary, { call, hosts, changes: { files, patch, before, unknown_because } }) {
  const facts = [`id ${call.id}`, call.user && `user ${call.user}`, ...pairs(call.labels)];
  if (call.duration_ms) facts.push(`${(call.duration_ms / 1000).toFixed(3)} s`);
  const listed = files.map(({ change, path }) => element("li", {}, plain(`${words(change)} ${path}`)));
  const remark = unknown_because ?? (files.length === 0 && "None.");
  return element(
    "div",
    { class: "details" },
    element("p", { class: "faint" }, plain(facts.filter(Boolean).join(" · "))),
    element("h2", {}, "Hosts"),
    hosts.length ? element("ul", {}, hosts.map(host)) : element("p", { class: "faint" }, "None on record."),
    element("h2", {}, "Changed files"),
    remark && element("p", { class: "faint" }, remark),
    patch ? diff(patch) : element("ul", {}, listed),
    before &&
      element(
        "p",
        { class: "snapshot" },
        "The files before this call",
        snapshotButtons(summary, before, `the moment before “${plain(call.command.slice(0, 80))}”`),
      ),
  );
}
