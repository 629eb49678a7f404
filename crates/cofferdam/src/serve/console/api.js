// Requests to the server. All are short, since a browser has only six connections to it for all its tabs.

export const session = {
  get token() {
    return sessionStorage.getItem("token");
  },
  onRefused() {},
};

const LOOKING_MS = 30_000;
/** Looking at a sandbox must not wake it, repair it or keep it from being idle. */
export const PASSIVELY = { passive: true, patience: 2 };

export const at = (name, rest = "") => `v1/sandboxes/${encodeURIComponent(name)}${rest}`;

export function query(fields) {
  const given = Object.entries(fields).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export async function request(path, options = {}) {
  let response;
  try {
    response = await fetch(path, { ...options, headers: { Authorization: `Bearer ${session.token}` } });
  } catch {
    throw Object.assign(new Error("The server does not answer."), { retryable: true });
  }
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  if (response.status === 401) session.onRefused();
  const fallback = { retryable: response.status >= 500 };
  throw Object.assign(new Error(`The server answered ${response.status}.`), error ?? fallback);
}

export const soon = () => ({ signal: AbortSignal.timeout(LOOKING_MS) });

export async function get(path, fields = {}) {
  return (await request(path + query(fields), soon())).json();
}

/** For a question that has a body. */
export async function look(path, fields) {
  const body = JSON.stringify({ ...PASSIVELY, ...fields });
  return (await request(path, { method: "POST", body, ...soon() })).json();
}

/** For something that changes the sandbox, and may take its time. */
export async function act(method, path, fields) {
  return (await request(path, { method, body: fields && JSON.stringify(fields) })).json();
}

/** Runs `work` again and again until `signal`, but not while the tab is hidden. Gives a way to run it at once. */
export function poll(signal, milliseconds, work) {
  let [wake, isDue] = [() => {}, false];
  const now = () => {
    isDue = true;
    wake();
  };
  document.addEventListener("visibilitychange", now, { signal });
  (async () => {
    await null;
    for (let isFirst = true; !signal.aborted; isFirst = false) {
      isDue = false;
      if (isFirst || !document.hidden) await work().catch(reportError);
      if (isDue) continue;
      await new Promise((resolve) => {
        wake = resolve;
        setTimeout(resolve, milliseconds);
      });
    }
  })();
  return now;
}
