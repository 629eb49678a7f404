import { debuglog } from "node:util";
import { CofferdamError, invalid } from "./errors.js";
import { checkNames, NO_CALLBACKS } from "./options.js";
import type { Cancellable, Content, ErrorFields, Repair, Where } from "./types.js";
import { type Message, Worker } from "./worker.js";

const log = debuglog("cofferdam");
const unused = new FinalizationRegistry<() => void>((drop) => drop());

/** A call under way. */
export class Call {
  readonly #worker: Worker;
  readonly #number: number;
  readonly #signal: AbortSignal | undefined;
  readonly #queue: Message[] = [];
  readonly #cancel = () => this.#worker.tell(this.#number, "cancel");
  #waiters: (() => void)[] = [];
  #last: Message | undefined;

  constructor(worker: Worker, parts: Content[], signal: AbortSignal | undefined) {
    signal?.throwIfAborted();
    this.#worker = worker;
    this.#signal = signal;
    this.#number = worker.start(parts, (message) => this.#take(message));
    signal?.addEventListener("abort", this.#cancel);
  }

  /** What it says before its end, and then `undefined`. */
  async next(): Promise<Message | undefined> {
    while (this.#queue.length === 0 && !this.#last) await this.#news();
    if (!this.#last) this.#worker.tell(this.#number, "more");
    return this.#queue.shift();
  }

  /** Resolves once it has ended. */
  async close(): Promise<void> {
    if (!this.#last) this.#cancel();
    while (!this.#last) await this.#news();
    this.#queue.length = 0;
  }

  async result(): Promise<Message> {
    while (!this.#last) await this.#news();
    this.#signal?.throwIfAborted();
    if (this.#last.kind === "result") return this.#last;
    const { error, repairs } = this.#last.value as { error: ErrorFields; repairs?: Repair[] };
    throw new CofferdamError(error, repairs);
  }

  #news(): Promise<void> {
    if (this.#waiters.length === 0) this.#worker.countWaiter(1);
    return new Promise((resolve) => this.#waiters.push(resolve));
  }

  #take(message: Message): void {
    if (message.kind === "notice") {
      log("%s", message.value);
      return;
    }
    if (message.kind === "result" || message.kind === "error") {
      this.#last = message;
      this.#signal?.removeEventListener("abort", this.#cancel);
    } else this.#queue.push(message);
    if (this.#waiters.length > 0) this.#worker.countWaiter(-1);
    for (const wake of this.#waiters) wake();
    this.#waiters = [];
  }
}

/** The way to one sandbox, and what every call on it has. */
export class Handle {
  readonly #worker: Worker;
  readonly #place: { url: string; token: string; handle: number };
  readonly #drop: () => void;
  fields: { sandbox?: string | undefined; patience?: unknown; repair?: unknown } = {};

  private constructor(worker: Worker, url: string, token: string) {
    const handle = worker.addHandle();
    this.#worker = worker;
    this.#place = { url, token, handle };
    this.#drop = worker.dropHandle.bind(worker, handle);
    unused.register(this, this.#drop, this);
  }

  static at({ url = process.env.COFFERDAM_URL ?? "", token }: Where): Handle {
    if (token && !url.trim())
      throw invalid("there is a token, and no server", "Pass url too, or set COFFERDAM_URL.");
    return new Handle(Worker.current(), url.trim(), (token ?? process.env.COFFERDAM_TOKEN ?? "").trim());
  }

  /** Another that leads where this one does. */
  sibling(sandbox: string | undefined): Handle {
    const sibling = new Handle(this.#worker, this.#place.url, this.#place.token);
    sibling.fields = { ...this.fields, sandbox };
    return sibling;
  }

  /** Frees it now, for one that will make no further call. */
  drop(): void {
    if (unused.unregister(this)) this.#drop();
  }

  begin(operation: string, { signal, ...fields }: Cancellable & object, payload?: Content): Call {
    return this.beginWith(operation, fields, signal, payload);
  }

  beginWith(operation: string, fields: object, signal?: AbortSignal, payload?: Content): Call {
    if (payload !== undefined && typeof payload !== "string" && !(payload instanceof Uint8Array)) {
      throw invalid("the content is neither text nor bytes", "Give a string, a Buffer or a Uint8Array.");
    }
    if (signal !== undefined && typeof signal.throwIfAborted !== "function") {
      throw invalid("signal is not an AbortSignal", "Of an AbortController, give its signal.");
    }
    checkNames(fields);
    const parts = [
      JSON.stringify({ operation, ...this.#place }),
      JSON.stringify({ ...this.fields, ...fields }, whole),
    ];
    return new Call(this.#worker, payload === undefined ? parts : [...parts, payload], signal);
  }

  async ask<T>(
    operation: string,
    fields: Cancellable & Record<string, unknown>,
    payload?: Content,
  ): Promise<T> {
    return (await this.begin(operation, fields, payload).result()).value as T;
  }
}

/** Refuses what JSON would drop or change. NaN would become null, which lifts a limit. */
function whole(key: string, value: unknown): unknown {
  if (Number.isNaN(value)) throw invalid(`${key} is NaN`, "Give a number.");
  if (value instanceof RegExp) throw invalid(`${key} is a RegExp`, "Give its source, as text.");
  if (typeof value === "function" || typeof value === "symbol") {
    throw invalid(`${key} is a ${typeof value}`, NO_CALLBACKS);
  }
  return value;
}
