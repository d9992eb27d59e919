// What the node gives a Python Worker's process. program.go makes all this.

import type { Emscripten } from "./pyodide";

export interface Parts {
  /** Pyodide's script, as a function of the globals that it is to see. */
  script(scope: object): (settings: object) => Promise<Emscripten>;
  wasm: WebAssembly.Module;
  standardLibrary: ArrayBuffer;
  /** The Worker's files, one after another. */
  files: ArrayBuffer;
  /** Empty in the process that makes it. */
  snapshot: ArrayBuffer;
  /** Settings, as JSON. */
  settings: ArrayBuffer;
  importModule(name: string): Promise<unknown>;
}

/** A file's offset and length among the files, and its size if it is compressed. */
export type Place = [offset: number, length: number, size?: number];

export interface Settings {
  /** depth is set in the process that makes the snapshot. withheld names the bindings that it lacks. */
  task: { depth?: "whole" | "imports"; withheld?: string[] };
  /** Such as "3.14". */
  python: string;
  /** The name by which Python imports the main module. */
  main: string;
  flags: Record<string, boolean>;
  index: Record<string, Place>;
  /** Hearth's own Python, by path. */
  own: Record<string, string>;
}

/** Frees a buffer now. The allocator may keep its pages, but a freeze leaves out those that are all zeros. */
export function release(buffer: ArrayBuffer): void {
  new Uint8Array(buffer).fill(0);
  buffer.transfer(0);
}
