import { isUtf8 } from "node:buffer";
import { CofferdamError } from "./errors.js";
import type { Code, Output, OutputFields, Receipt, ReceiptFields } from "./types.js";
import type { Message } from "./worker.js";

const STATUSES: Partial<Record<Receipt["outcome"], number>> = {
  running: 0,
  timed_out: 124,
  cancelled: 130,
  oom_killed: 137,
};
const SHOWN_OUTPUT = 2_000;

const OUTPUT = {
  toString(this: Output): string {
    return this.text;
  },
};

const RECEIPT = {
  check(this: Receipt): Receipt {
    if (this.returncode === 0) return this;
    const refused = this.blocked.slice(0, 5).map(({ host, port }) => `${host}:${port}`);
    const blocked = refused.length > 0 ? `, and was refused ${refused.join(", ")}` : "";
    const message = `the command ended with status ${this.returncode} (${this.outcome}) in ${this.sandbox}${blocked}`;
    const lastWords = (this.stderr.text.trim() || this.stdout.text.trim()).slice(-SHOWN_OUTPUT);
    throw failure(this, "command_failed", message, "The error's receipt has its output.", lastWords);
  },
};

function failure(receipt: Receipt, code: Code, message: string, hint: string, cause: string): CofferdamError {
  const fields = { code, message, hint, cause: cause || null, ran: "maybe", id: receipt.id } as const;
  return new CofferdamError(fields, receipt.repairs, receipt);
}

function output({ base64: _, ...fields }: OutputFields, data: Buffer = Buffer.alloc(0)): Output {
  // The bytes are kept out of logs and of JSON, which have the text.
  const made = Object.create(OUTPUT, {
    data: { value: data },
    end: { value: (fields.offset ?? 0) + fields.bytes },
  });
  return Object.assign(made, fields, { text: data.toString(), lossy: !isUtf8(data) });
}

function returncode({ exit_code, signal, outcome, repairs }: ReceiptFields): number {
  if (exit_code === 0 && repairs.some((repair) => repair.lost.includes("output"))) return 125;
  return exit_code ?? (signal === null ? (STATUSES[outcome] ?? 125) : 128 + signal);
}

export function anyReceipt({ value, payloads }: Message): Receipt {
  const fields = value as ReceiptFields;
  return Object.assign(Object.create(RECEIPT), fields, {
    stdout: output(fields.stdout, payloads[0]),
    stderr: output(fields.stderr, payloads[1]),
    returncode: returncode(fields),
  });
}

/** A fault of the sandbox must never pass for a failure of the command. */
export function receipt(message: Message): Receipt {
  const result = anyReceipt(message);
  if (result.outcome !== "lost") return result;
  throw failure(
    result,
    "lost",
    `the command's result was lost with the processes of ${result.sandbox}`,
    "It may have run, and was not run again. Look at its effects before you repeat it.",
    result.stopped_because ?? result.repairs.map((repair) => repair.cause).join("; "),
  );
}
