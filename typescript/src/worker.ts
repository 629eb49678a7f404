/**
 * The process that does the work: the Rust library, behind two pipes. However Node ends, the worker sees its input end,
 * cancels the calls and removes the temporary sandboxes.
 */

import { type ChildProcessByStdio, spawn } from "node:child_process";
import type { Socket } from "node:net";
import { decoder, encode } from "./frames.js";
import { program } from "./program.js";

/** The last of a call is a `result` or an `error`. */
export interface Message {
  kind: string;
  value: unknown;
  payloads: Buffer[];
}

type Child = ChildProcessByStdio<Socket, Socket, null>;

export class Worker {
  static #latest: Worker | undefined;

  readonly #cwd = process.cwd();
  readonly #env = { ...process.env };
  readonly #listeners = new Map<number, (message: Message) => void>();
  #child: Child | undefined;
  #number = 0;
  #handles = 0;
  #waiters = 0;

  /** One that has this process's present folder and variables, since options are read against those. */
  static current(): Worker {
    const [old, fresh] = [Worker.#latest, new Worker()];
    if (old && old.#cwd === fresh.#cwd && JSON.stringify(old.#env) === JSON.stringify(fresh.#env)) return old;
    Worker.#latest = fresh;
    if (old) old.#endIfUnused();
    return fresh;
  }

  addHandle(): number {
    this.#handles++;
    return this.#draw();
  }

  dropHandle(handle: number): void {
    this.tell(handle, "drop");
    this.#handles--;
    this.#endIfUnused();
  }

  /** Gives the call's number. */
  start(parts: (string | Uint8Array)[], listener: (message: Message) => void): number {
    const number = this.#draw();
    const frame = encode(number, ["start", ...parts]);
    this.#child ??= this.#spawn();
    this.#listeners.set(number, listener);
    this.#child.stdin.write(frame);
    return number;
  }

  tell(number: number, order: "cancel" | "more" | "drop"): void {
    this.#child?.stdin.write(encode(number, [order]));
  }

  /** Node stays alive only while something waits for the worker. */
  countWaiter(change: 1 | -1): void {
    this.#waiters += change;
    if (this.#waiters > 0) this.#child?.stdout.ref();
    else this.#child?.stdout.unref();
  }

  #draw(): number {
    this.#number = (this.#number + 1) >>> 0;
    return this.#number;
  }

  #endIfUnused(): void {
    if (this === Worker.#latest || this.#handles > 0 || this.#listeners.size > 0) return;
    this.#child?.stdin.end();
    this.#child = undefined;
  }

  #spawn(): Child {
    // In a session of its own, so that Ctrl-C is Node's to handle.
    const child = spawn(program(), ["bindings"], {
      cwd: this.#cwd,
      env: this.#env,
      stdio: ["pipe", "pipe", "inherit"],
      detached: true,
    }) as Child;
    child.on("error", (error) => this.#lose(child, error.message));
    child.stdin.on("error", () => {});
    child.stdout.on("error", () => {});
    child.stdout.on("close", () => this.#lose(child, null));
    child.stdout.on("data", decoder(this.#deliver.bind(this)));
    for (const part of [child, child.stdin, child.stdout]) part.unref();
    return child;
  }

  #deliver(number: number, [name, json, ...payloads]: Buffer[]): void {
    const [listener, kind] = [this.#listeners.get(number), String(name)];
    listener?.({ kind, value: JSON.parse(String(json)), payloads });
    if (kind !== "result" && kind !== "error") return;
    this.#listeners.delete(number);
    this.#endIfUnused();
  }

  /** The next call starts another. */
  #lose(child: Child, cause: string | null): void {
    if (this.#child !== child) return;
    this.#child = undefined;
    const message = "Cofferdam's process has ended, or could not start";
    const hint = "Repeat the call. If it has an id, it will not run twice.";
    const value = { error: { code: "io_error", message, hint, cause, ran: "maybe" } };
    for (const listener of this.#listeners.values()) listener({ kind: "error", value, payloads: [] });
    this.#listeners.clear();
  }
}
