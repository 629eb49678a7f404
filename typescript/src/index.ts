/// <reference lib="esnext.disposable" preserve="true" />

export { CofferdamError } from "./errors.js";
export type { Forward } from "./forward.js";
export type { Job } from "./job.js";
export { Sandbox } from "./sandbox.js";
export type { Chunk, Stream } from "./stream.js";
export type * from "./types.js";
