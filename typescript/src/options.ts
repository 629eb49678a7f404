/** From what TypeScript writes to what the typed API takes. */

import { isAbsolute } from "node:path";
import { invalid } from "./errors.js";
import type { Endpoint, Labels, SandboxOptions, Since } from "./types.js";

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

/** Each option as it would be typed on the command line. The library knows which there are. */
export function spec({ file, ...options }: SandboxOptions): { file: string | undefined; options: unknown[] } {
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
