// A live view of the sandbox's display.

import { poll, tool } from "./api.js";
import { element, empty, problem, redraw } from "./dom.js";

export function desktopView(name, signal) {
  const [place, picture] = [element("div", {}, empty("Loading…")), element("img", { class: "desktop", alt: `The screen of ${name}` })];
  poll(signal, 500, async () => {
    try {
      picture.src = `data:image/png;base64,${(await tool(name, "screenshot", { unrecorded: true })).image}`;
      redraw(place, null, () => picture);
    } catch (error) {
      redraw(place, error.message, () => problem(error));
    }
  });
  return place;
}
