import { StringDecoder } from "node:string_decoder";
import type { Call } from "./call.js";
import { receipt } from "./receipt.js";
import type { Receipt } from "./types.js";

/** A piece of streamed output. */
export interface Chunk {
  stream: "stdout" | "stderr";
  data: Uint8Array;
  /** A character that is split between chunks comes with the later one. */
  text: string;
}

/** A command's output as it comes, for one reader. A slow reader slows the command. */
export class Stream implements AsyncIterable<Chunk>, AsyncDisposable {
  readonly #call: Call;
  readonly #decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() };
  #receipt: Receipt | undefined;

  /** @internal */
  constructor(call: Call) {
    this.#call = call;
  }

  /** The receipt, once the stream has been read to its end, or its command ended by `close`. */
  get receipt(): Receipt {
    if (this.#receipt) return this.#receipt;
    throw new Error("there is no receipt until the stream has been read to its end, or closed");
  }

  /** Leaving the loop early closes the stream. */
  async *[Symbol.asyncIterator](): AsyncIterator<Chunk> {
    try {
      for (let message = await this.#call.next(); message; message = await this.#call.next()) {
        const [stream, data] = [message.kind as Chunk["stream"], message.payloads[0] as Buffer];
        yield { stream, data, text: this.#decoders[stream].write(data) };
      }
      this.#receipt = receipt(await this.#call.result());
    } finally {
      await this.close();
    }
  }

  /** Stops reading. A command that `Sandbox.stream` started has ended when this resolves. */
  async close(): Promise<void> {
    await this.#call.close();
    this.#receipt ??= await this.#call
      .result()
      .then(receipt)
      .catch(() => undefined);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
