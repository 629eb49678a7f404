/** Options and results. They are generated from the typed API, and have its names. */

import type { components, operations } from "./generated/api.js";

type Schemas = components["schemas"];

/** The fields of an operation's request. */
type Fields<O extends keyof operations> = operations[O] extends {
  requestBody?: { content: { "application/json": infer Body } };
}
  ? unknown extends Body
    ? Query<O>
    : Body
  : Query<O>;
type Query<O extends keyof operations> = NonNullable<operations[O]["parameters"]["query"]>;

/** Those that the method does not take by position, or keep to itself. */
type Options<O extends keyof operations, Without extends keyof Fields<O> = never> = Omit<Fields<O>, Without> &
  Cancellable;

export interface Cancellable {
  /** Ends the call and a command that it has started. The call then rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
}

export interface Where extends Cancellable {
  /** A server. By default `COFFERDAM_URL`; with none, or with `""`, the sandbox is on this machine. */
  url?: string | undefined;
  /** By default `COFFERDAM_TOKEN`. */
  token?: string | undefined;
}

/** Text is written as UTF-8. */
export type Content = string | Uint8Array;
/** A script for bash, or a program and its arguments, which no shell sees. */
export type Command = string | readonly string[];
export type Labels = string | readonly string[] | Record<string, string>;
/** An earlier receipt, or offsets in stdout and stderr. */
export type Since = { stdout: { end: number }; stderr: { end: number } } | readonly [number, number];
type Patterns = string | readonly string[];
type Hosts = string | readonly (string | Endpoint)[];

type Spec = Omit<Fields<"up">, "recreate" | "exclusive" | "lazy" | "lease" | "patience" | "repair">;
type OneOrMany<T> = { [K in keyof T]: NonNullable<T[K]> extends string[] ? Patterns | undefined : T[K] };
export type SandboxOptions = OneOrMany<Omit<Spec, "allow" | "compose" | "snapshot">> & {
  allow?: Hosts;
  compose?: Patterns;
  snapshot?: string | Snapshot;
  repair?: RepairPolicy;
  /** A TOML file of options. */
  file?: string;
};
export type Patience = Pick<Fields<"wake">, "patience">;
export type RepairPolicy = NonNullable<Fields<"wake">["repair"]>;
export type CreateOptions = SandboxOptions & Where & Patience & { name?: string };
export type UpOptions = SandboxOptions & Where & Patience & Pick<Fields<"up">, "recreate">;
export type OpenOptions = Where & Fields<"wake">;

export type ExecOptions = Options<
  "exec",
  "command" | "argv" | "input" | "input_sha256" | "collapse_redraws" | "short_id"
> & {
  /** Its whole stdin. */
  input?: Content;
};
export type StartOptions = Omit<ExecOptions, "wait" | "detach">;
export type WaitOptions = Options<"wait", "job" | "until" | "since" | "collapse_redraws"> & { since?: Since };
export type OutputOptions = Pick<WaitOptions, "since" | "max_output" | "signal">;
export type SendOptions = Options<"send", "job" | "input"> & {
  /** Keys such as `enter` or `ctrl-c`, which follow the text. */
  key?: Patterns;
};
export type UpdateOptions = Options<"update", "allow" | "disallow"> & { allow?: Hosts; disallow?: Hosts };
export type TranscriptOptions = Options<"transcript", "since" | "label" | "follow" | "screenshots"> & {
  since?: Date;
  label?: Labels;
};
export type PreviewOptions = Options<"preview", "port">;
export type ReadOptions = Options<"download_file", "path" | "as_text">;
export type ChangeOptions = Options<"mkdir", "path">;
export type EditOptions = Options<"edit_file", "path" | "diff"> & { diff?: Content };
export type StatOptions = Options<"stat", "path">;
export type RemoveOptions = Options<"remove_file", "path">;
export type ListOptions = Options<"list_files", "path" | "glob"> & { glob?: Patterns };
export type GrepOptions = Options<"grep", "pattern" | "path" | "glob"> & {
  glob?: Patterns;
  /** Sets both `before` and `after`. */
  context?: number;
};
export type UploadOptions = Options<"upload_tree", "path" | "root"> & { exclude?: Patterns };
export type DownloadOptions = Options<"download_tree", "path" | "exclude"> & { exclude?: Patterns };
export type SnapshotOptions = Options<"snapshot", "as" | "for_fork">;
export type RestoreOptions = Options<"restore", "snapshot">;
export type DiffOptions = Options<"diff", "from" | "to" | "exclude"> & {
  from?: string | Snapshot;
  to?: string | Snapshot;
  exclude?: Patterns;
};
export type ApplyOptions = Options<"apply", "exclude"> & { exclude?: Patterns };
export type ScreenshotOptions = Options<"screenshot">;
export type DesktopAction = Fields<"desktop">["action"];
export type DesktopOptions = Options<"desktop", "action">;

export type Applied = Schemas["AppliedDone"];
export type Code = Schemas["Code"] | "command_failed" | "lost";
export type Copied = Schemas["CopiedDone"];
export type Description = Schemas["Description"];
export type DesktopResult = Schemas["DesktopResultDone"];
export type Difference = Schemas["DifferenceDone"];
export type Done = Schemas["EmptyDone"];
export type Endpoint = Schemas["Endpoint"];
export type Entry = Schemas["Entry"];
export type ErrorFields = Omit<Schemas["ErrorDetails"], "code"> & { code: Code };
export type Event = Schemas["Event"];
export type JobStatus = Schemas["JobStatus"];
export type Listing = Schemas["ListingDone"];
export type Matches = Schemas["MatchesDone"];
export type OutputFields = Schemas["Output"];
export type Platform = Schemas["PlatformDone"];
export type ReceiptFields = Schemas["Receipt"];
export type Repair = Schemas["Repair"];
export type Restored = Schemas["RestoredDone"];
export type Screen = Schemas["ScreenDone"];
export type Snapshot = Schemas["Snapshot"];
export type Status = Schemas["Status"];
export type Written = Schemas["WrittenDone"];

/** One output stream: all of it, or its head and tail. */
export type Output = Omit<OutputFields, "base64"> & {
  /** The exact bytes. */
  readonly data: Uint8Array;
  /** The offset from which to read on. */
  readonly end: number;
};

/** What happened to a command. */
export type Receipt = Omit<ReceiptFields, "stdout" | "stderr" | "redrawn"> & {
  stdout: Output;
  stderr: Output;
  /** The status that the command line would exit with. */
  readonly returncode: number;
  /** Throws `command_failed` unless `returncode` is 0. */
  check(): Receipt;
};
