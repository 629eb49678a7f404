#!/usr/bin/env node
/** `npx cofferdam`. */

import { spawn } from "node:child_process";
import { constants } from "node:os";
import { program } from "./program.js";

const child = spawn(program(), process.argv.slice(2), { stdio: "inherit" });
// A terminal sends these to the program too, which would take a second one for a wish to quit at once.
for (const signal of ["SIGINT", "SIGQUIT"]) process.on(signal, () => {});
for (const signal of ["SIGTERM", "SIGHUP"] as const) process.on(signal, () => child.kill(signal));
child.on("exit", (code, signal) => process.exit(code ?? 128 + constants.signals[signal ?? "SIGKILL"]));
