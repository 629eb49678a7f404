// Signing in, the theme, the list of sandboxes, and which one is shown.

import { poll, request, session } from "./api.js";
import { badge, element, empty, redraw } from "./dom.js";
import { SandboxPage } from "./sandbox.js";

const byId = (id) => document.getElementById(id);
let [statuses, page, signedIn] = [null, null, null];

function showTheme() {
  const theme = localStorage.getItem("theme") ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  const other = theme === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = theme;
  byId("theme").textContent = other === "dark" ? "Dark theme" : "Light theme";
  byId("theme").onclick = () => {
    localStorage.setItem("theme", other);
    showTheme();
  };
}

function showConsole(isShown) {
  byId("sign-in").hidden = isShown;
  byId("console").hidden = byId("sign-out").hidden = !isShown;
  if (!isShown) byId("token").focus();
}

function signOut(why) {
  sessionStorage.removeItem("token");
  signedIn?.abort();
  statuses = null;
  show();
  byId("refusal").textContent = why;
  byId("trouble").textContent = "";
  showConsole(false);
}

function signIn() {
  signedIn?.abort();
  const { signal } = (signedIn = new AbortController());
  poll(signal, 2000, async () => {
    try {
      statuses = await (await request("v1/sandboxes", { signal })).json();
      byId("trouble").textContent = byId("token").value = "";
      showConsole(true);
      show();
    } catch (error) {
      if (!signal.aborted) byId("trouble").textContent = `${error.message} ${error.hint ?? ""}`;
    }
  });
}

function item(status, isChosen) {
  const attributes = { href: `#/${status.name}`, "data-key": status.name, "aria-current": isChosen && "page" };
  const kind = element("small", {}, status.image ?? status.backend);
  return element("li", {}, element("a", attributes, element("b", {}, status.name), badge(status.state), kind));
}

function show() {
  const [, named, tab] = location.hash.split("/");
  const name = statuses && (named || page?.name || statuses[0]?.name);
  const listed = statuses ?? [];
  redraw(byId("sandboxes"), [listed, name], () =>
    listed.length ? listed.map((status) => item(status, status.name === name)) : element("li", { class: "empty" }, "None yet."),
  );
  if (page?.name !== name) {
    page?.close();
    page = name ? new SandboxPage(name) : null;
  }
  document.title = name ? `${name} · Cofferdam` : "Cofferdam";
  const example = element("code", {}, `curl -X PUT -H "Authorization: Bearer $TOKEN" ${new URL("v1/sandboxes/dev", location)}`);
  redraw(byId("main"), name ?? null, () => page?.node ?? empty("You have no sandboxes. This makes one:", element("br"), example));
  page?.show(listed.find((status) => status.name === name), tab);
}

session.onRefused = () => signOut("The server does not know that token. It may have been revoked.");
byId("sign-out").onclick = () => signOut("");
byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  const token = byId("token").value.trim();
  if (!/^[ -~]+$/.test(token)) return session.onRefused();
  sessionStorage.setItem("token", token);
  signIn();
};
addEventListener("hashchange", show);
showTheme();
if (session.token) signIn();
else showConsole(false);
