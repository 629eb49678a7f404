import { type Call, Handle } from "./call.js";
import { Forward } from "./forward.js";
import { Job } from "./job.js";
import { hostPath, hosts, idOf, labels, list, named, spec } from "./options.js";
import { receipt } from "./receipt.js";
import { Stream } from "./stream.js";
import type * as T from "./types.js";

const MAX_READ = 64 << 20;

type Named = [name: string, members: Record<string, string>];

/** Temporary sandboxes. One is not removed merely because nothing refers to its handle. */
const owned = new Set<Sandbox>();

/** Makes one call that concerns no sandbox. */
async function once<R>({ url, token, signal }: T.Where, operation: string, fields: object = {}): Promise<R> {
  const handle = Handle.at({ url, token });
  return handle.ask<R>(operation, { ...fields, signal }).finally(() => handle.drop());
}

/**
 * A handle on a sandbox, on this machine or on a server. Any number of calls may run on it at once.
 *
 * Options and the fields of results have the names that they have everywhere else. Times are in seconds.
 */
export class Sandbox implements AsyncDisposable {
  /** The name by which the command line and other processes know it. */
  readonly name: string;
  readonly #handle: Handle;
  readonly #members: Record<string, string>;
  readonly #forwards = new Set<Forward>();
  #group: Record<string, Sandbox> | undefined;

  private constructor(handle: Handle, [name, members]: Named) {
    this.name = handle.fields.sandbox = name;
    this.#handle = handle;
    this.#members = members;
  }

  /** Makes a sandbox that is removed at the end of its `await using` block, or else when Node ends. */
  static async create({ url, token, name, patience, ...options }: T.CreateOptions = {}): Promise<Sandbox> {
    const handle = Handle.at({ url, token });
    handle.fields = { sandbox: name, patience };
    return Sandbox.#create(handle, options);
  }

  static async #create(
    handle: Handle,
    { signal, ...options }: T.SandboxOptions & T.Cancellable,
  ): Promise<Sandbox> {
    try {
      const sandbox = new Sandbox(handle, await handle.ask("create", { ...spec(options), signal }));
      owned.add(sandbox);
      return sandbox;
    } catch (error) {
      handle.drop();
      throw error;
    }
  }

  /** Makes a lasting sandbox, or brings it back. `recreate` applies changed options. */
  static async up(name: string, options: T.UpOptions = {}): Promise<Sandbox> {
    const { url, token, patience, recreate, signal, ...rest } = options;
    const handle = Handle.at({ url, token });
    handle.fields = { sandbox: named("name", name), patience };
    return new Sandbox(handle, await handle.ask("up", { ...spec(rest), recreate, signal }));
  }

  /** A sandbox that exists. It is not contacted until the first call. */
  static async open(name: string, { url, token, signal, ...options }: T.OpenOptions = {}): Promise<Sandbox> {
    const handle = Handle.at({ url, token });
    handle.fields = { sandbox: named("name", name), ...options };
    return new Sandbox(handle, [name, (await handle.ask<T.Description>("describe", { signal })).group ?? {}]);
  }

  /** Every sandbox, or those that have all the labels. */
  static async list(options: T.Where & { label?: T.Labels } = {}): Promise<T.Status[]> {
    return once(options, "list", { label: labels(options.label) });
  }

  /** What `compose` comes to, as `cofferdam plan --json` gives it. It makes nothing. */
  static async plan(options: T.SandboxOptions): Promise<Record<string, unknown>> {
    return once({ url: "" }, "plan", spec(options));
  }

  /** Every snapshot, oldest first. */
  static listSnapshots(options: T.Where = {}): Promise<T.Snapshot[]> {
    return once(options, "all_snapshots");
  }

  /** Deletes a snapshot. False if a sandbox uses it: it then goes when none does. */
  static async removeSnapshot(snapshot: T.Snapshot | string, options: T.Where = {}): Promise<boolean> {
    return (await once<{ removed: boolean }>(options, "remove_snapshot", { snapshot: idOf(snapshot) }))
      .removed;
  }

  /** The sandboxes of its group, itself included, by their services. Empty if it is in none. */
  get group(): Readonly<Record<string, Sandbox>> {
    const member = (name: string) =>
      name === this.name ? this : new Sandbox(this.#handle.sibling(name), [name, this.#members]);
    this.#group ??= Object.fromEntries(
      Object.entries(this.#members).map(([key, name]) => [key, member(name)]),
    );
    return this.#group;
  }

  /**
   * Runs a script in bash, or an array with no shell, at most once. A command that fails or times out gives a
   * receipt. One that could not start, or was lost, throws.
   */
  async exec(command: T.Command, options: T.ExecOptions = {}): Promise<T.Receipt> {
    return receipt(await this.#command(command, options).result());
  }

  /** Starts a command as `exec` does, and gives all its output as it comes. Closing the stream ends the command. */
  stream(command: T.Command, options: T.ExecOptions = {}): Stream {
    return new Stream(this.#command(command, { ...options, stream: true }));
  }

  /** Starts a command as a job. It has no timeout unless one is given. */
  async start(command: T.Command, options: T.StartOptions = {}): Promise<Job> {
    return this.job((await this.exec(command, { ...options, detach: true })).id);
  }

  #command(command: T.Command, { input, ...options }: T.ExecOptions & { stream?: true }): Call {
    const fields = typeof command === "string" ? { ...options, command } : { ...options, argv: command };
    return this.#handle.begin("exec", fields, input);
  }

  /** A job, by the id in its receipt. */
  job(id: string): Job {
    return new Job(this.#handle, id);
  }

  /** The jobs that have a living process, and those that ended with no caller to see how. */
  async jobs(options: T.Cancellable = {}): Promise<T.JobStatus[]> {
    return (await this.#handle.ask<{ jobs: T.JobStatus[] }>("jobs", { ...options })).jobs;
  }

  /** Leads a port of this machine, by default any free one, to `port` on the sandbox's loopback. */
  async forward(port: number, options: { local_port?: number } & T.Cancellable = {}): Promise<Forward> {
    const fields = { local_port: 0, ...options, port };
    const call = this.#handle.begin("forward", fields);
    // It ends before it listens only by failing.
    const listening = (await call.next()) ?? (await call.result());
    return new Forward(call, listening.value as number, this.#forwards);
  }

  /** A URL by which a browser or `fetch` reaches `port`, until `ttl` has passed. It needs no token. */
  async previewUrl(port: number, options: T.PreviewOptions = {}): Promise<string> {
    return (await this.#handle.ask<{ url: string }>("preview", { ...options, port })).url;
  }

  /** A file's bytes, or a range of them. More than `max_bytes`, by default 64 MiB, is refused and not cut. */
  async readFile(path: string, options: T.ReadOptions = {}): Promise<Uint8Array> {
    const fields = { max_bytes: MAX_READ, ...options, path };
    return (await this.#handle.begin("download_file", fields).result()).payloads[0] as Buffer;
  }

  /** `readFile`, as text. */
  async readText(path: string, options: T.ReadOptions = {}): Promise<string> {
    return new TextDecoder().decode(await this.readFile(path, options));
  }

  /** Replaces a file's content whole or not at all, and makes missing folders. */
  writeFile(path: string, content: T.Content, options: T.ChangeOptions = {}): Promise<T.Written> {
    // With no content at all, the file would be emptied.
    return this.#handle.ask("upload_file", { ...options, path }, content ?? (null as never));
  }

  /** Replaces `old`, which must occur once unless `all` is set, with `new`; or applies a `diff`. */
  editFile(path: string, { diff, ...options }: T.EditOptions): Promise<T.Written> {
    return this.#handle.ask("edit_file", { ...options, path }, diff);
  }

  /** All that is below a path, but for `.git` and what `.gitignore` files name, unless `no_ignore` is set. */
  listFiles(path = ".", options: T.ListOptions = {}): Promise<T.Listing> {
    return this.#handle.ask("list_files", { ...options, path, glob: list(options.glob) });
  }

  /** The lines that match a regular expression, in the files that `listFiles` would give. */
  grep(pattern: string, path = ".", { context = 0, ...options }: T.GrepOptions = {}): Promise<T.Matches> {
    const around = { before: context, after: context };
    return this.#handle.ask("grep", { ...around, ...options, pattern, path, glob: list(options.glob) });
  }

  /** What is at a path. A link is described, and not followed. */
  stat(path: string, options: T.StatOptions = {}): Promise<T.Entry> {
    return this.#handle.ask("stat", { ...options, path });
  }

  /** Makes a folder and its parents, unless it is there. */
  mkdir(path: string, options: T.ChangeOptions = {}): Promise<T.Done> {
    return this.#handle.ask("mkdir", { ...options, path });
  }

  /** Renames a path within one file system, replacing a file at `to`. */
  rename(path: string, to: string, options: T.ChangeOptions = {}): Promise<T.Done> {
    return this.#handle.ask("rename", { ...options, path, to });
  }

  /** Removes a file, a link or an empty folder; with `recursive`, all that is below it too. */
  removeFile(path: string, options: T.RemoveOptions = {}): Promise<T.Done> {
    return this.#handle.ask("remove_file", { ...options, path });
  }

  /** Copies a file or a tree of this machine into the sandbox, as `docker cp` would. */
  async upload(source: string, destination = ".", options: T.UploadOptions = {}): Promise<T.Copied> {
    const fields = { ...options, path: destination, exclude: list(options.exclude) };
    return this.#handle.ask("upload_tree", fields, hostPath(source));
  }

  /** Copies a file or a tree out of the sandbox. No link leads a write outside `destination`. */
  async download(source: string, destination: string, options: T.DownloadOptions = {}): Promise<T.Copied> {
    const fields = { ...options, path: source, exclude: list(options.exclude) };
    return this.#handle.ask("download_tree", fields, hostPath(destination));
  }

  /** Takes a snapshot of the files. Processes go on, and are not in it. With a label it outlives the sandbox. */
  async snapshot(label?: string, options: T.SnapshotOptions = {}): Promise<T.Snapshot> {
    return this.#handle.ask("snapshot", { ...options, as: named("label", label) });
  }

  /** Its snapshots and the one that it was made from, oldest first. */
  snapshots(options: T.Cancellable = {}): Promise<T.Snapshot[]> {
    return this.#handle.ask("snapshots", { ...options });
  }

  /** Ends the jobs, takes a snapshot of the present, and makes the files those of a snapshot, id or label. */
  restore(snapshot: T.Snapshot | string, options: T.RestoreOptions = {}): Promise<T.Restored> {
    return this.#handle.ask("restore", { ...options, snapshot: idOf(snapshot) });
  }

  /** Goes back to before a call, by default the last that changed a file. All but a restore need `track`. */
  undo(call?: T.Receipt | T.Restored | string, options: T.RestoreOptions = {}): Promise<T.Restored> {
    return this.#handle.ask("undo", { ...options, call: idOf(call) });
  }

  /** A sandbox as from `create`, with this one's files, and its options unless others are given. */
  async fork({
    name,
    ...options
  }: T.SandboxOptions & T.Cancellable & { name?: string } = {}): Promise<Sandbox> {
    const snapshot = await this.#handle.ask<T.Snapshot>("snapshot", {
      for_fork: true,
      signal: options.signal,
    });
    return Sandbox.#create(this.#handle.sibling(name), { ...options, snapshot });
  }

  /** What has changed in the workspace, by default from the first snapshot until now. */
  diff({ from, to, exclude, ...options }: T.DiffOptions = {}): Promise<T.Difference> {
    const fields = { from: idOf(from), to: idOf(to), exclude: list(exclude) };
    return this.#handle.ask("diff", { detail: "patch", ...options, ...fields });
  }

  /** Brings the workspace's changes to the folder that `copy` named, all of them or none. */
  apply(options: T.ApplyOptions = {}): Promise<T.Applied> {
    return this.#handle.ask("apply", { ...options, exclude: list(options.exclude) });
  }

  /** The screen as a PNG. `desktop` then takes coordinates in this image. */
  async screenshot(options: T.ScreenshotOptions = {}): Promise<Uint8Array> {
    return Buffer.from(
      (await this.#handle.ask<{ image: string }>("screenshot", { ...options })).image,
      "base64",
    );
  }

  /** Uses the mouse, keyboard, windows or clipboard, at most once. */
  desktop(action: T.DesktopAction, options: T.DesktopOptions = {}): Promise<T.DesktopResult> {
    return this.#handle.ask("desktop", { ...options, action });
  }

  /** The sandbox's system, user, workspace, network and displays. It needs no program there. */
  platform(options: T.Cancellable = {}): Promise<T.Platform> {
    return this.#handle.ask("platform", { ...options });
  }

  /** Looks at the sandbox, and repairs nothing. */
  status(options: T.Cancellable = {}): Promise<T.Status> {
    return this.#handle.ask("status", { ...options });
  }

  /** Changes a living sandbox, and ends no process. A new `ttl` counts from now, and `null` lifts a limit. */
  async update({ allow, disallow, ...options }: T.UpdateOptions): Promise<T.Status> {
    return this.#handle.ask("update", { ...options, allow: hosts(allow), disallow: hosts(disallow) });
  }

  /** Its calls, results and repairs, oldest first. They outlive `remove`. */
  async transcript({ since, label, ...options }: T.TranscriptOptions = {}): Promise<T.Event[]> {
    const seconds = since && Math.max(since.getTime() / 1e3, 0);
    return this.#handle.ask("transcript", { ...options, since: seconds, label: labels(label) });
  }

  /** @internal */
  callTool(
    tool: string,
    args: unknown,
    options: T.Cancellable & { id?: string | undefined },
  ): Promise<unknown> {
    return this.#handle.ask("tool", { ...options, tool, args });
  }

  /** Ends its processes and keeps its files. The next call starts it again. */
  async stop(): Promise<void> {
    await this.#handle.ask("stop", {});
  }

  /** Lets a sandbox from `create` outlive its handle and this process, as one from `up` does. */
  async keep(): Promise<void> {
    await this.#handle.ask("keep", {});
    owned.delete(this);
  }

  /** Removes the sandbox and all that was made for it. Its transcript stays. */
  async remove(): Promise<void> {
    await this.#handle.ask("remove", {});
    owned.delete(this);
    await this[Symbol.asyncDispose]();
  }

  /** Removes a sandbox from `create`. Of any other, it only closes the forwards. */
  async [Symbol.asyncDispose](): Promise<void> {
    if (owned.has(this)) return this.remove();
    await Promise.all([...this.#forwards].map((forward) => forward.close()));
  }
}
