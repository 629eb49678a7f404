// Signing in, the theme, whether the server answers, and which page is shown.

import { poll, request, session } from "./api.js";
import { clock } from "./dom.js";
import { fleetPage } from "./fleet.js";
import { route } from "./route.js";
import { sandboxPage } from "./sandbox.js";

const ANSWER_WITHIN_MS = 4000;
const byId = (id) => document.getElementById(id);
/** A new tab has no token, and asks the others. */
const tabs = new BroadcastChannel("cofferdam");
let page = null;

function showTheme() {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = localStorage.getItem("theme") ?? preferred;
  const other = theme === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = theme;
  byId("theme").textContent = other === "dark" ? "Dark theme" : "Light theme";
  byId("theme").onclick = () => {
    localStorage.setItem("theme", other);
    showTheme();
  };
}

function show() {
  const place = session.token && route();
  byId("sign-in").hidden = Boolean(place);
  byId("main").hidden = byId("sign-out").hidden = !place;
  if (page?.name !== place?.name) {
    page?.closed.abort();
    const [closed, hadPage] = [new AbortController(), Boolean(page)];
    page = place && {
      name: place.name,
      closed,
      ...(place.name ? sandboxPage : fleetPage)(closed.signal, place.name),
    };
    byId("main").replaceChildren(...(page?.nodes ?? []));
    if (hadPage) byId("main").focus();
  }
  document.title = place?.name ? `${place.name} · Cofferdam` : "Cofferdam";
  if (page) page.show(place);
  else byId("token").focus();
}

function signIn(token) {
  sessionStorage.setItem("token", token);
  byId("refusal").textContent = byId("token").value = "";
  show();
}

function signOut(why) {
  sessionStorage.removeItem("token");
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  byId("refusal").textContent = why;
  show();
}

/** `cofferdam console` gives a link that signs in. */
async function follow() {
  const [, kind, value] = location.hash.match(/^#(token|ticket)=(\w+)$/) ?? [];
  if (kind) history.replaceState(null, "", "#/");
  if (kind === "token") return signIn(value);
  if (kind !== "ticket") return show();
  const redeemed = await request("console/ticket", { method: "POST", body: value }).catch(() => null);
  return redeemed
    ? signIn(await redeemed.text())
    : signOut("That link works once. Use the one that was printed.");
}

function watchServer() {
  let heard = Date.now();
  poll(new AbortController().signal, 1500, async () => {
    const asking = fetch("healthz", { signal: AbortSignal.timeout(ANSWER_WITHIN_MS) });
    const answers = await asking
      .then((response) => response.json())
      .then(
        ({ ok }) => ok,
        () => false,
      );
    if (answers) heard = Date.now();
    if (document.body.classList.contains("stale") !== answers) return;
    document.body.classList.toggle("stale", !answers);
    const warning = ["The server does not answer. What you see is from ", clock(heard), "."];
    byId("trouble").replaceChildren(...(answers ? [] : warning));
    page?.show(route());
  });
}

tabs.onmessage = ({ data }) => {
  if (data.wanted && session.token) tabs.postMessage({ token: session.token });
  if (data.token && !session.token) signIn(data.token);
  if (data.signedOut) signOut("");
};
session.onRefused = () => signOut("The server does not know that token. It may have been revoked.");
byId("sign-out").onclick = () => {
  tabs.postMessage({ signedOut: true });
  signOut("");
};
byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  const token = byId("token").value.trim();
  return /^[ -~]+$/.test(token) ? signIn(token) : session.onRefused();
};
addEventListener("hashchange", follow);
showTheme();
watchServer();
await follow();
if (!session.token) tabs.postMessage({ wanted: true });
