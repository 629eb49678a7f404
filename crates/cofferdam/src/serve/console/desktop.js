// A live view of the sandbox's display.

import { at, look, poll } from "./api.js";
import { element, empty, redraw, showTrouble } from "./dom.js";

export function desktopView({ name }, signal) {
  const place = element("div", { class: "view" }, empty("Loading…"));
  const picture = element("img", { class: "desktop", alt: `The screen of ${name}` });
  poll(signal, 500, async () => {
    try {
      picture.src = `data:image/png;base64,${(await look(at(name, "/screenshot"), { unrecorded: true })).image}`;
      redraw(place, null, () => picture);
    } catch (error) {
      showTrouble(place, error);
    }
  });
  return { nodes: place };
}
