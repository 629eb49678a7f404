export const session = {
  get token() {
    return sessionStorage.getItem("token");
  },
  onRefused() {},
};

export const at = (name, rest = "") => `v1/sandboxes/${encodeURIComponent(name)}${rest}`;

export async function request(path, options = {}) {
  let response;
  try {
    response = await fetch(path, { ...options, headers: { Authorization: `Bearer ${session.token}` } });
  } catch {
    throw Object.assign(new Error("The server does not answer."), { hint: "The console keeps trying." });
  }
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  if (response.status === 401) session.onRefused();
  throw Object.assign(new Error(`The server answered ${response.status}.`), error);
}

/** Looking at a sandbox must not wake or repair it. The label keeps these calls out of the console's transcript. */
export const QUIETLY = { repair: "none", patience: 5, label: "via=console" };

export async function tool(name, toolName, args) {
  const body = JSON.stringify({ ...QUIETLY, ...args });
  return (await request(at(name, `/tools/${toolName}`), { method: "POST", body })).json();
}

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Runs `work` again and again until `signal`, but not while the tab is hidden. */
export async function poll(signal, milliseconds, work) {
  while (!signal.aborted) {
    if (!document.hidden) await work();
    await pause(milliseconds);
  }
}

/** Server-sent events, a batch at a time. EventSource cannot send a token. */
export async function* events(path, signal) {
  const reader = (await request(path, { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const blocks = (rest + read.value).split("\n\n");
    rest = blocks.pop();
    const field = (block, name) => block.split("\n").find((line) => line.startsWith(`${name}:`))?.slice(name.length + 1).trim();
    yield blocks
      .filter((block) => field(block, "data"))
      .map((block) => ({ name: field(block, "event"), data: JSON.parse(field(block, "data")) }));
  }
}
