// Terminal output as coloured text. Only colours and emphasis are obeyed; every other sequence is dropped.
// biome-ignore-all lint/suspicious/noControlCharactersInRegex: control characters are what this file reads.

import { element, plain } from "./dom.js";

const SEQUENCE =
  /\x1b(?:\[([0-?]*)[ -/]*([@-~])|[\]P_^][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])|[\x07\x08\x0f]/g;
const EMPHASIS = {
  1: { fontWeight: "bold" },
  2: { opacity: "0.7" },
  3: { fontStyle: "italic" },
  4: { textDecoration: "underline" },
  22: { fontWeight: "", opacity: "" },
  23: { fontStyle: "" },
  24: { textDecoration: "" },
  39: { color: "" },
  49: { backgroundColor: "" },
};

function palette(index) {
  if (index < 16) return `var(--ansi-${index % 8})`;
  const level = (step) => step && 55 + 40 * step;
  const cube = [36, 6, 1].map((stride) => level(Math.floor((index - 16) / stride) % 6));
  return `rgb(${index < 232 ? cube : Array(3).fill(8 + 10 * (index - 232))})`;
}

/** A program that prints white counts on a dark terminal. The theme's own colours need nothing. */
function legible(colour) {
  return colour.startsWith("var")
    ? colour
    : `oklch(from ${colour} clamp(var(--darkest), l, var(--lightest)) c h)`;
}

function restyle(before, codes) {
  let style = { ...before };
  while (codes.length) {
    const code = codes.shift();
    const isBack = [4, 10].includes(Math.floor(code / 10));
    let colour;
    if (code === 0) style = {};
    else if (code in EMPHASIS) Object.assign(style, EMPHASIS[code]);
    else if (code === 38 || code === 48)
      colour = codes.shift() === 5 ? palette(codes.shift()) : `rgb(${codes.splice(0, 3)})`;
    else if ([3, 4, 9, 10].includes(Math.floor(code / 10))) colour = palette(code % 10);
    // A thin background leaves text legible on both themes.
    if (colour && isBack) style.backgroundColor = `color-mix(in srgb, ${colour} 25%, transparent)`;
    else if (colour) style.color = legible(colour);
  }
  return style;
}

export function coloured(output) {
  // A progress bar leaves its last state.
  const lastState = (line) =>
    line.split("\r").findLast((state) => state.replace(SEQUENCE, "")) ?? line.replaceAll("\r", "");
  const text = output.split("\n").map(lastState).join("\n");
  const nodes = [];
  let [style, start] = [{}, 0];
  const addUpTo = (end) => {
    if (end === start) return;
    nodes.push(element("span", {}, plain(text.slice(start, end))));
    Object.assign(nodes.at(-1).style, style);
  };
  for (const found of text.matchAll(SEQUENCE)) {
    addUpTo(found.index);
    start = found.index + found[0].length;
    if (found[2] === "m" && /^[\d;]*$/.test(found[1]))
      style = restyle(style, found[1].split(";").map(Number));
  }
  addUpTo(text.length);
  return nodes;
}

/** A receipt's or a transcript's two streams. */
export function streams({ stdout, stderr }) {
  const show = ([name, { text, omitted, omitted_at }]) => {
    const cut = omitted
      ? new TextDecoder().decode(new TextEncoder().encode(text).slice(0, omitted_at)).length
      : text.length;
    const gap =
      omitted && element("span", { class: "faint" }, `\n… ${omitted.toLocaleString()} bytes not shown …\n`);
    return element("pre", { class: name }, coloured(text.slice(0, cut)), gap, coloured(text.slice(cut)));
  };
  return Object.entries({ stdout, stderr })
    .filter(([, output]) => output.bytes)
    .map(show);
}
