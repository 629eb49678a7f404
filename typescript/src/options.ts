/** From what TypeScript writes to what the typed API takes. */

import { isAbsolute } from "node:path";
import { invalid } from "./errors.js";
import type { Endpoint, Labels, SandboxOptions, Since } from "./types.js";

export const NO_CALLBACKS = "No option takes one. For output as it comes, use Sandbox.stream.";

/** Tells of the slips that are particular to JavaScript. The library knows which options there are. */
export function checkNames(options: object): void {
  for (const [name, value] of Object.entries(options)) {
    if (name === "0") {
      throw invalid(
        "text or an array stands where the options go",
        'They are an object, as in create({ image: "node:22" }) or exec(["ls", "-l"], { cwd: "src" }).',
      );
    }
    if (value !== undefined && /[a-z][A-Z]/.test(name)) {
      const hint = "Options are in snake case, as max_output is, and times are in seconds.";
      throw invalid(`${name} is not an option`, typeof value === "function" ? NO_CALLBACKS : hint);
    }
  }
}

export function named<T extends string | undefined>(what: string, name: T): T {
  if (typeof name !== "object") return name;
  throw invalid(`the ${what} is an object`, "Give it first, as text, and then the options.");
}

export function list<T>(one: string | readonly T[] | undefined): readonly (string | T)[] {
  return typeof one === "string" ? [one] : (one ?? []);
}

export function hosts(given: string | readonly (string | Endpoint)[] | undefined): string[] {
  return list(given).map((host) => text("a host", host));
}

export function labels(given: Labels | undefined): readonly string[] {
  return given === undefined ? [] : typed("label", given);
}

export function idOf(thing: string | { id: string } | undefined): string | undefined {
  return typeof thing === "object" ? thing.id : thing;
}

export function offsets(since: Since | undefined): readonly [number, number] | undefined {
  return since && "stdout" in since ? [since.stdout.end, since.stderr.end] : since;
}

/** Not normalized, since a last `/.` has a meaning. */
export function hostPath(path: string): string {
  return path === "" || isAbsolute(path) ? path : `${process.cwd()}/${path}`;
}

/** Each option as it would be typed on the command line. */
export function spec({ file, ...options }: SandboxOptions): { file: string | undefined; options: unknown[] } {
  checkNames(options);
  const given = Object.entries(options).filter(([, value]) => value !== undefined && value !== null);
  // As on the command line, `env` wins over `env_file`.
  given.sort(([one], [other]) => Number(one === "env") - Number(other === "env"));
  return { file, options: given.map(([name, value]) => [name, typed(name, value)]) };
}

function typed(name: string, value: unknown): string[] {
  if (Array.isArray(value)) return value.map((item) => text(name, item));
  if (typeof value !== "object" || value === null) return [text(name, value)];
  if (name === "snapshot") return [text(name, (value as { id?: unknown }).id)];
  const joint = name === "volume" || name === "publish" ? ":" : "=";
  const pairs = Object.entries(value).filter(([, item]) => item !== undefined);
  return pairs.map(([key, item]) => `${key}${joint}${text(name, item)}`);
}

function text(name: string, value: unknown): string {
  if (["string", "number", "boolean"].includes(typeof value)) return String(value);
  const { host, port } = (value ?? {}) as Partial<Endpoint>;
  if (typeof host === "string") return host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`;
  throw invalid(
    `${name} has a value of the wrong type`,
    "Give text, a number, an array or an object of them.",
  );
}
