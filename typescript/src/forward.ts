import type { Call } from "./call.js";

/** A port on this machine's loopback that leads to one in a sandbox. It does not keep Node alive. */
export class Forward implements AsyncDisposable {
  readonly #call: Call;
  readonly #open: Set<Forward>;
  /** Where it listens, on 127.0.0.1. */
  readonly port: number;

  /** @internal */
  constructor(call: Call, port: number, open: Set<Forward>) {
    this.#call = call;
    this.port = port;
    this.#open = open.add(this);
  }

  /** Closes the port and its connections. */
  close(): Promise<void> {
    this.#open.delete(this);
    return this.#call.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
