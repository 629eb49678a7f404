import type { Call, Handle } from "./call.js";
import { list, offsets } from "./options.js";
import { anyReceipt, receipt } from "./receipt.js";
import { Stream } from "./stream.js";
import type { Content, Done, OutputOptions, Receipt, Screen, SendOptions, WaitOptions } from "./types.js";

/** A command that goes on by itself, and that any process can find by its id. */
export class Job {
  readonly #handle: Handle;
  readonly id: string;

  /** @internal */
  constructor(handle: Handle, id: string) {
    this.#handle = handle;
    this.id = id;
  }

  /**
   * Waits until the job ends or asks its terminal for input, its output matches `pattern`, or `port` listens.
   * After `wait` seconds the receipt says how things stand. Aborting this leaves the job running.
   */
  async wait(options: WaitOptions = {}): Promise<Receipt> {
    return receipt(await this.#wait(options, {}).result());
  }

  /** A receipt with the output so far, from where the receipt `since` ended. */
  async output(options: OutputOptions = {}): Promise<Receipt> {
    return receipt(await this.#wait(options, { until: "now" }).result());
  }

  /** Streams the output until all the job's processes have ended. Closing the stream leaves it running. */
  follow(options: Omit<OutputOptions, "max_output"> = {}): Stream {
    return new Stream(this.#wait(options, { until: "all", stream: true }));
  }

  /** Sends text, then keys, then the end of input. The job needs `interactive` or `tty`. */
  async send(text?: Content, { key, ...options }: SendOptions = {}): Promise<Done> {
    return this.#handle.ask(
      "send",
      { ...options, job: this.id, input: list(key).map((key) => ({ key })) },
      text,
    );
  }

  /** What the job's terminal shows. */
  screen(): Promise<Screen> {
    return this.#handle.ask("screen", { job: this.id });
  }

  /** Ends all the job's processes. A signal other than INT, QUIT, TERM or KILL is only delivered. */
  async kill(signal?: string | number): Promise<Receipt> {
    return anyReceipt(
      await this.#handle.beginWith("kill", { job: this.id, signal: signal?.toString() }).result(),
    );
  }

  #wait(options: WaitOptions, how: object): Call {
    const fields = { ...options, ...how, job: this.id, since: offsets(options.since) };
    return this.#handle.begin("wait", fields);
  }
}
