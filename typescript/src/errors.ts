import type { Code, ErrorFields, Receipt, Repair } from "./types.js";

/** A call has no result. A command that ran and failed is a `Receipt`, and not this. */
export class CofferdamError extends Error {
  override readonly name = "CofferdamError";
  /** What kind of failure it is, such as `sandbox_not_found`. */
  readonly code: Code;
  /** What to do about it. `message` ends with this. */
  readonly hint: string;
  /** The engine's or the system's own words. */
  override readonly cause: string | null;
  /** After `maybe`, the same call with this `id` gives the result, and never runs twice. */
  readonly ran: ErrorFields["ran"];
  readonly id: string | null;
  readonly retryable: boolean;
  readonly replayed: boolean;
  readonly repairs: Repair[];
  /** Of `command_failed` and `lost`. */
  readonly receipt: Receipt | undefined;

  /** @internal */
  constructor(
    fields: Pick<ErrorFields, "code" | "message" | "hint"> & Partial<ErrorFields>,
    repairs: Repair[] = [],
    receipt?: Receipt,
  ) {
    super(
      `${fields.code}: ${fields.message}${fields.cause ? ` (${fields.cause})` : ""}\n${fields.hint}`.trim(),
    );
    this.code = fields.code;
    this.hint = fields.hint;
    this.cause = fields.cause ?? null;
    this.ran = fields.ran ?? "no";
    this.id = fields.id ?? null;
    this.retryable = fields.retryable ?? false;
    this.replayed = fields.replayed ?? false;
    this.repairs = repairs;
    this.receipt = receipt;
  }
}

export function invalid(message: string, hint: string): CofferdamError {
  return new CofferdamError({ code: "invalid_argument", message, hint });
}
