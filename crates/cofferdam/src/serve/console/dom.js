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
  if (key) node.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

/** Gives `parent` these children, and keeps the keyboard where it was. */
export function arrange(parent, nodes) {
  const [focused, wanted] = [document.activeElement, new Set(nodes)];
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const node of nodes) {
    if (node === next) next = next.nextElementSibling;
    else parent.insertBefore(node, next);
  }
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
}

export const words = (name) => name.replaceAll("_", " ");
export const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
export const empty = (...text) => element("p", { class: "empty" }, ...text);
export const cell = (kind, ...children) => element("td", { class: kind }, ...children);
export const button = (text, click, more = {}) =>
  element("button", { type: "button", "data-key": text, click, ...more }, text);
export const badge = (state, text = words(state)) =>
  element("span", { class: "state", "data-state": state }, text);

export function problem({ message, hint }, more) {
  const advice = [hint, more].filter(Boolean).join(" ");
  const lines = [element("p", {}, plain(message)), element("p", { class: "faint" }, plain(advice))];
  return element("div", { class: "problem", role: "alert" }, lines);
}

/** For what is polled. */
export function showTrouble(node, error) {
  redraw(node, error?.message ?? null, () => error && problem(error, "The console keeps trying."));
}

/** In the reader's own time zone, in the order that Swedish shares with ISO 8601. */
const MOMENT = new Intl.DateTimeFormat("sv-SE", { dateStyle: "short", timeStyle: "medium" });

export function clock(time) {
  const date = new Date(time);
  return element("time", { datetime: date.toISOString() }, MOMENT.format(date));
}

export function table(headings, body) {
  const head = headings.map((heading) => element("th", { scope: "col" }, heading));
  return element("table", {}, element("thead", {}, element("tr", {}, head)), body);
}

export function select(label, choices, change) {
  const options = Object.entries(choices).map(([value, text]) => new Option(text, value));
  return element("select", { "aria-label": label, change: (event) => change(event.target.value) }, options);
}

/** `change` comes once the typing pauses. */
export function searchBox(label, change) {
  let timer;
  const input = ({ target }) => {
    clearTimeout(timer);
    timer = setTimeout(() => target.isConnected && change(target.value), 200);
  };
  return element("input", { type: "search", "aria-label": label, placeholder: label, input });
}

/** What is being typed is ahead of the address. */
export function fill(input, value) {
  if (input !== document.activeElement || input.tagName === "SELECT") input.value = value ?? "";
}

export function verdict({ outcome, exit_code, signal }) {
  if (outcome === "exited") return `exit ${exit_code}`;
  return outcome === "signaled" ? `signal ${signal}` : words(outcome);
}

/** Control characters, and those that reorder text, could make a command look like another. */
export const plain = (text) =>
  text.replace(/(?![\t\n])[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, (found) => {
    return `\\u{${found.codePointAt(0).toString(16)}}`;
  });
