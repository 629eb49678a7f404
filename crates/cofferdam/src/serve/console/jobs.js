// Jobs, with the screen or the output of the chosen one.
//
// A row never moves by itself, so Kill always lies beside the job that it lay beside when the click began.

import { streams } from "./ansi.js";
import { act, at, get, look, PASSIVELY, poll } from "./api.js";
import {
  badge,
  button,
  cell,
  element,
  empty,
  plain,
  problem,
  redraw,
  showTrouble,
  table,
  verdict,
} from "./dom.js";
import { amend } from "./route.js";
import { isStale } from "./summary.js";

export function jobsView({ name }, signal) {
  const [trouble, notice, body] = [element("div"), element("div", {}, empty("Loading…")), element("tbody")];
  const [list, detail] = [
    table(["Command", "State", "Processes", "Action"], body),
    element("section", { "aria-label": "The chosen job" }),
  ];
  /** By id, in the order in which they were first seen. */
  const rows = new Map();
  let wanted;
  const chosen = () =>
    rows.get(wanted) ??
    [...rows.values()].findLast(({ job }) => job.processes > 0) ??
    [...rows.values()].at(-1);
  list.className = "jobs";
  list.hidden = true;

  async function kill(row) {
    if (row.isKilled) return;
    row.isKilled = true;
    draw();
    try {
      row.job = {
        ...row.job,
        ...(await act("POST", at(name, "/job/kill"), { job: row.job.id, max_output: 0 })),
        processes: 0,
      };
    } catch (error) {
      row.isKilled = false;
      notice.replaceChildren(problem(error));
    }
    draw();
  }

  function cells(row) {
    const { job, isKilled } = row;
    const command = plain(job.command.slice(0, 200));
    const isSpent = isKilled || job.processes === 0;
    const killer = { class: "danger", "aria-label": `Kill ${command}`, "aria-disabled": isSpent && "true" };
    return [
      cell(
        "",
        button(command, () => amend({ job: job.id }), { class: "link mono" }),
        element("small", {}, plain(job.id.slice(0, 40))),
      ),
      cell("", job.outcome === "running" && isStale() ? badge("unknown") : badge(job.outcome, verdict(job))),
      cell("number", `${job.processes}`),
      cell(
        "",
        button("Kill", () => isSpent || kill(row), killer),
      ),
    ];
  }

  function draw() {
    const shown = chosen();
    for (const row of rows.values()) {
      const { outcome, processes } = row.job;
      redraw(row.node, [outcome, processes, row.isKilled, isStale()], () => cells(row));
      row.node.classList.toggle("chosen", row === shown);
    }
    list.hidden = rows.size === 0;
    redraw(
      notice,
      rows.size > 0,
      () => rows.size === 0 && empty("No jobs. Commands are listed here while they run."),
    );
  }

  function clear() {
    for (const [id, { job, node }] of rows) if (job.processes === 0 && rows.delete(id)) node.remove();
    cleared = new Set(listed.map(({ id }) => id));
    refresh();
  }

  async function showOutput({ id, tty }) {
    const asking = tty
      ? get(at(name, "/job/screen"), { ...PASSIVELY, job: id })
      : look(at(name, "/job/wait"), { job: id, until: "now", max_output: 32768 });
    const { text, stdout, stderr, failure } = await asking.catch((error) => ({ failure: error.message }));
    redraw(detail, [id, text, stdout, stderr, failure], () => {
      const heading = element("div", { class: "bar faint" }, `${tty ? "Screen" : "Output"} of ${plain(id)}`);
      if (failure) return [heading, empty(plain(failure))];
      const content = tty
        ? [element("pre", { class: "screen", tabindex: "0" }, plain(text))]
        : streams({ stdout, stderr });
      return [
        heading,
        content.length ? element("div", { class: "terminal" }, content) : empty("It has printed nothing."),
      ];
    });
  }

  let [listed, cleared] = [[], new Set()];
  const refresh = poll(signal, 1000, async () => {
    try {
      ({ jobs: listed } = await get(at(name, "/jobs"), PASSIVELY));
      showTrouble(trouble, null);
    } catch (error) {
      return showTrouble(trouble, error);
    }
    const now = new Map(listed.map((job) => [job.id, job]));
    for (const [id, row] of rows) {
      const outcome = row.job.outcome === "running" ? "ended" : row.job.outcome;
      row.job = now.get(id) ?? { ...row.job, outcome, processes: 0 };
    }
    const fresh = listed.filter(({ id, processes }) => !rows.has(id) && (processes > 0 || !cleared.has(id)));
    for (const job of fresh.sort((one, other) => Math.sign(other.processes) - Math.sign(one.processes))) {
      rows.set(job.id, { job, node: body.appendChild(element("tr")), isKilled: false });
    }
    draw();
    if (chosen()) await showOutput(chosen().job);
    else redraw(detail, null, () => []);
  });

  const bar = element(
    "div",
    { class: "bar" },
    button("Clear those that have ended", clear, { class: "end" }),
  );
  return {
    // What comes and goes lies below the rows.
    nodes: [bar, element("div", { class: "view" }, list, notice, trouble, detail)],
    show({ job }) {
      if (job !== wanted) refresh();
      wanted = job;
      if (rows.size > 0) draw();
    },
  };
}
