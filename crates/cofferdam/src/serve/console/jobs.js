// Jobs, with the screen or the output of the chosen one.

import { streams } from "./ansi.js";
import { poll, tool } from "./api.js";
import { badge, element, empty, plain, problem, redraw, table, verdict } from "./dom.js";

const LISTED = 100;

export function jobsView(name, signal) {
  const [trouble, list, detail] = [element("div"), element("div", {}, empty("Loading…")), element("section", { "aria-label": "The chosen job" })];
  let chosen = null;

  async function kill(event, { id }) {
    event.target.disabled = true;
    trouble.replaceChildren();
    await tool(name, "job", { action: "kill", id, max_output: 0 }).catch((error) => trouble.append(problem(error)));
    event.target.disabled = false;
    await refresh();
  }

  function row(job) {
    const choose = () => {
      chosen = job.id;
      refresh();
    };
    const command = plain(job.command.slice(0, 200));
    const killer = { class: "danger", "data-key": `kill ${job.id}`, "aria-label": `Kill ${command}`, click: (event) => kill(event, job) };
    return element(
      "tr",
      { class: job.id === chosen && "chosen" },
      element("td", {}, element("button", { class: "link mono", "data-key": job.id, click: choose }, command)),
      element("td", { class: "narrow" }, badge(job.outcome, verdict(job))),
      element("td", { class: "narrow" }, `${job.processes}`),
      element("td", { class: "narrow" }, job.processes > 0 && element("button", killer, "Kill")),
    );
  }

  async function showJob(job) {
    const asked = job.tty ? { action: "screen" } : { action: "output", max_output: 32768 };
    const { screen, stdout, stderr, message } = await tool(name, "job", { ...asked, id: job.id }).catch((error) => error);
    if (job.id !== chosen) return;
    redraw(detail, [job.id, screen, stdout, stderr, message], () => {
      const heading = element("div", { class: "bar faint" }, `${job.tty ? "Screen" : "Output"} of ${plain(job.id)}`);
      if (message) return [heading, empty(message)];
      const content = job.tty ? [element("pre", { class: "screen", tabindex: "0" }, plain(screen))] : streams({ stdout, stderr });
      return [heading, content.length ? element("div", { class: "terminal" }, content) : empty("It has printed nothing.")];
    });
  }

  async function refresh() {
    try {
      const { jobs } = await tool(name, "job", { action: "list" });
      const shown = jobs.reverse().sort((one, other) => Math.sign(other.processes) - Math.sign(one.processes)).slice(0, LISTED);
      const job = shown.find(({ id }) => id === chosen) ?? shown[0];
      chosen = job?.id;
      redraw(list, [chosen, shown.map(({ id, outcome, processes }) => [id, outcome, processes])], () =>
        job ? table(["Command", "State", "Processes", "Action"], shown.map(row)) : empty("No jobs. Commands are listed here while they run."),
      );
      if (job) await showJob(job);
      else redraw(detail, null, () => []);
    } catch (error) {
      redraw(list, error.message, () => problem(error));
    }
  }

  poll(signal, 1000, refresh);
  return [trouble, list, detail];
}
