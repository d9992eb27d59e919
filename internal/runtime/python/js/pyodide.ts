// Pyodide and Emscripten, as far as Hearth uses them. Most of this is no public API, so both are pinned.

/** A Python object, as JavaScript has it. */
export interface PyProxy {
  copy(): this;
  destroy(): void;
}

export interface PyFunction<T = unknown> extends PyProxy {
  (...args: unknown[]): T;
  /** Calls on a stack of its own, so that the function can wait for a promise with run_sync. */
  callPromising(...args: unknown[]): Promise<T>;
}

export interface Pyodide {
  pyimport<T>(name: string): T;
  registerJsModule(name: string, module: object): void;
}

export type Schedule = (callback: () => void, milliseconds?: number) => void;

export interface API {
  config: { jsglobals: object };
  runtimeEnv: object;
  public_api: Pyodide;
  scheduleCallback: Schedule;
  on_fatal?(error: unknown): void;
  isPyProxy(value: unknown): value is PyProxy;
  /** Describes the other JavaScript objects that Python holds. */
  serializeHiwireState(serialize: (object: object) => unknown): object;
  finalizeBootstrap(held?: object, deserialize?: (serialized: never) => unknown): Pyodide;
  initializeStreams(stdin: () => null): void;
  /** Gives Python's sockets a way out. Python 3.13 has none. */
  initializeNodeSockFS?(connect: unknown): Promise<void>;
}

export interface FileNode {
  id: number;
  mode: number;
  node_ops: object;
  stream_ops: object;
}

export interface FileSystem {
  ErrnoError: new (errno: number) => object;
  streams: unknown[];
  cwd(): string;
  chdir(path: string): void;
  mkdirTree(path: string): void;
  mknod(...args: unknown[]): unknown;
  symlink(...args: unknown[]): unknown;
  writeFile(path: string, content: string | Uint8Array, options?: { canOwn: boolean }): void;
  createNode(parent: FileNode | null, name: string, mode: number): FileNode;
  mount(type: object, options: object, path: string): void;
}

export interface Library {
  name: string;
  global: boolean;
}

type GetMemory = (size: number) => number;

export interface Emscripten {
  API: API;
  FS: FileSystem;
  ENV: Record<string, string>;
  HEAPU8: Uint8Array;
  wasmTable: WebAssembly.Table;
  LDSO: { loadedLibsByHandle: Record<number, Library>; loadedLibsByName: Record<string, Library> };
  /** Every turn of asyncio begins in this. It returns when the turn ends or waits. */
  promisingApply(...args: unknown[]): unknown;
  UTF8ToString(address: number): string;
  mmapAlloc(size: number): number;
  growMemory(size: number): void;
  loadDynamicLibrary(name: string, flags: object, localScope: object | null): void;
  /** Replaces how a shared library gets its memory. See asModule in releases.go. */
  wrapGetMemory(wrap: (native: GetMemory) => GetMemory): void;
}

/** The JavaScript functions that the interpreter's Wasm imports. */
export type Imports = Record<string, (...args: never[]) => unknown>;

/** Puts code around one of those. */
export function wrapImport<A extends unknown[], R>(
  imports: Imports,
  name: string,
  around: (native: (...args: A) => R, ...args: A) => R,
): void {
  const native = imports[name] as (...args: unknown[]) => R;
  // Emscripten keeps a function's signature on it.
  imports[name] = Object.assign((...args: unknown[]) => around(native, ...(args as A)), native);
}
