// What changes a sandbox. Each asks first, and names what it will act on.

import { act, at, get } from "./api.js";
import { button, count, element, problem } from "./dom.js";
import { link } from "./route.js";

const AT_ONCE = 3;

/** A name may have passed to another sandbox while the question stood open. */
async function refuseReplaced(sandboxes) {
  const now = await get("v1/overview", sandboxes.length === 1 ? { name: sandboxes[0].name } : {});
  const ids = new Map(sandboxes.map(({ name, id }) => [name, id]));
  const other = now.find(({ name, id }) => ids.has(name) && ids.get(name) !== id);
  if (other) throw new Error(`${other.name} is now another sandbox of that name. Cancel, and look again.`);
}

/** Resolves when the dialog has closed. It stays open until `work` has succeeded, and shows why that failed. */
function confirmed(sandboxes, title, content, verb, work) {
  const trouble = element("div");
  // The second half of a double click was meant for what lay here before.
  const click = (event) => event.detail > 1 && event.preventDefault();
  const [go, cancel] = [
    element("button", { class: "primary", click }, verb),
    button("Cancel", () => dialog.close()),
  ];
  cancel.autofocus = ![content].flat().some((node) => node.querySelector?.("input"));
  const submit = async (event) => {
    event.preventDefault();
    go.disabled = true;
    trouble.replaceChildren();
    try {
      await refuseReplaced(sandboxes);
      if (dialog.open) await work();
      dialog.close();
    } catch (error) {
      trouble.replaceChildren(problem(error));
    }
    go.disabled = false;
  };
  const form = element(
    "form",
    { submit },
    element("h1", {}, title),
    content,
    trouble,
    element("p", {}, cancel, go),
  );
  const dialog = document.body.appendChild(element("dialog", { "aria-label": title }, form));
  dialog.showModal();
  dialog.querySelector("input")?.select();
  addEventListener("hashchange", () => dialog.close(), { once: true });
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.remove())));
}

/** A group is stopped and removed as one. */
function forAll(verb, sandboxes, meaning, work) {
  const names = [...new Set(sandboxes.map(({ name, group }) => group ?? name))];
  const more = sandboxes.some(({ group }) => group) ? " This includes every member of a group." : "";
  const [left, list] = [new Set(names), element("ul", { tabindex: "0", class: "mono" })];
  const show = () => list.replaceChildren(...[...left].map((name) => element("li", {}, name)));
  const title = `${verb} ${names.length > 1 ? `${names.length.toLocaleString()} sandboxes` : names[0]}?`;
  show();
  return confirmed(
    sandboxes,
    title,
    [element("p", {}, meaning, more), names.length > 1 && list],
    verb,
    async () => {
      const [queue, failures] = [[...left], []];
      const worker = async () => {
        for (let name = queue.shift(); name; name = queue.shift()) {
          await work(name).then(
            () => left.delete(name),
            (error) => (error.code === "sandbox_not_found" ? left.delete(name) : failures.push(error)),
          );
        }
      };
      await Promise.all(Array.from({ length: AT_ONCE }, worker));
      show();
      if (failures.length > 1) failures[0].message += ` (and ${count(failures.length - 1, "other")})`;
      if (failures.length) throw failures[0];
    },
  );
}

export function stop(sandboxes) {
  const meaning = "Processes end, and files stay. The next call starts a sandbox again.";
  return forAll("Stop", sandboxes, meaning, (name) => act("POST", at(name, "/stop")));
}

export function remove(sandboxes) {
  const meaning = "Processes end, and files are deleted. Transcripts stay.";
  return forAll("Remove", sandboxes, meaning, (name) => act("DELETE", at(name)));
}

export function start(sandbox) {
  const meaning = element("p", {}, "It is woken or repaired, as by any call.");
  return confirmed([sandbox], `Start ${sandbox.name}?`, meaning, "Start", () =>
    act("POST", at(sandbox.name, "/wake")),
  );
}

/** Restore and Fork. `what` names the snapshot. */
export function snapshotButtons(sandbox, snapshot, what) {
  const { name } = sandbox;
  const restore = () => {
    const meaning = `Jobs end, and the files become those of ${what}. The present ones are kept as a snapshot.`;
    const work = () => act("POST", at(name, "/restore"), { snapshot, message: "From the console" });
    return confirmed([sandbox], `Restore ${name}?`, element("p", {}, meaning), "Restore", work);
  };
  const fork = () => {
    const input = element("input", { required: "required", value: `${name.slice(0, 58)}-fork` });
    const content = [element("p", {}, `It gets the files of ${what}.`), element("label", {}, "Name ", input)];
    return confirmed([], `Fork ${name}`, content, "Fork", async () => {
      await act("PUT", at(input.value.trim()), { snapshot, exclusive: true });
      location.hash = link(input.value.trim());
    });
  };
  const named = (text, click) =>
    button(text, click, { "aria-label": `${text} ${what}`, "data-key": `${text} ${snapshot}` });
  return element("span", { class: "buttons" }, named("Restore", restore), named("Fork", fork));
}
