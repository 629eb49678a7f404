// Pages are built from nodes and text alone, so nothing that a sandbox says is ever parsed as markup.

export function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter(Boolean));
  return node;
}

const shown = new WeakMap();

/** Redraws only what has changed, and keeps the keyboard where it was, by `data-key`. */
export function redraw(node, data, draw) {
  const json = JSON.stringify(data);
  if (shown.get(node) === json) return;
  shown.set(node, json);
  const key = node.contains(document.activeElement) && document.activeElement.dataset.key;
  node.replaceChildren(...[draw()].flat().filter(Boolean));
  if (key) node.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus();
}

export const words = (name) => name.replaceAll("_", " ");
export const empty = (...text) => element("p", { class: "empty" }, ...text);
export const badge = (state, text = words(state)) => element("span", { class: "state", "data-state": state }, text);

export const problem = (error) =>
  element("div", { class: "problem", role: "alert" }, element("p", {}, error.message), element("p", { class: "faint" }, error.hint));

export const clock = (time) =>
  element("time", { datetime: time, title: time }, new Date(time).toLocaleTimeString([], { hourCycle: "h23" }));

export function table(headings, rows) {
  const head = element("tr", {}, headings.map((heading) => element("th", { scope: "col" }, heading)));
  return element("table", {}, element("thead", {}, head), element("tbody", {}, rows));
}

export function verdict({ outcome, exit_code, signal }) {
  if (outcome === "exited") return `exit ${exit_code}`;
  return outcome === "signaled" ? `signal ${signal}` : words(outcome);
}

/** Control characters, and those that reorder text, could make a command look like another. */
export const plain = (text) =>
  text.replace(/[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g, (found) => `\\u{${found.codePointAt(0).toString(16)}}`);
