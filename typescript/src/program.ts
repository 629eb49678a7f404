import { existsSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { CofferdamError } from "./errors.js";

/** The path of the `cofferdam` program that came with this package. */
export function program(): string {
  const system = `${process.platform}-${process.arch}`;
  const path = fileURLToPath(new URL(`../programs/${system}/cofferdam`, import.meta.url));
  if (existsSync(path)) return path;
  throw new CofferdamError({
    code: "unsupported",
    message: `this copy of cofferdam-sandbox has no program for ${system}`,
    hint: "Pack it on such a machine. If a bundler has moved it, mark the package as external.",
    cause: `${path} is missing`,
  });
}
