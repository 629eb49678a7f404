import { clock, element, plain, words } from "./dom.js";

const KEPT = 200;

/** A timeline, newest first. */
export class Repairs {
  #list = element("ol");
  #none = element("p", { class: "faint" }, "Nothing has broken.");
  node = element("aside", { class: "repairs", "aria-label": "Repairs", tabindex: "0" }, element("h2", {}, "Repairs"), this.#none, this.#list);

  add({ action, cause, lost, time }) {
    const heading = element("p", { class: "prompt" }, element("b", {}, words(action)), clock(time));
    const loss = element("p", { class: lost.length ? "wary" : "faint" }, `Lost: ${lost.map(words).join(", ") || "nothing"}`);
    this.#list.prepend(element("li", { class: lost.length && "lossy" }, heading, element("p", {}, plain(cause)), loss));
    this.#list.children[KEPT]?.remove();
    this.#none.hidden = true;
  }
}
