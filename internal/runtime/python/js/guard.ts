// The one part of the Python runtime that is an internal module. It holds workerd's way to compile Wasm
// at any time. Pyodide is an ordinary module, and Python can reach all that Pyodide can, so every export
// here must be safe in the hands of the Worker.

import environment from "cloudflare-internal:env";
import entrypoints from "cloudflare-internal:workers";
import engine from "node-internal:crypto";
import zlib from "node-internal:zlib";

// The Worker may replace any method later, to see or to change what passes through it.
const { apply } = Reflect;
const Bytes = Uint8Array;
const { toHex } = Bytes.prototype;
const { HashHandle } = engine;
const { update, digest } = HashHandle.prototype;
const lengthOf = Object.getOwnPropertyDescriptor(Object.getPrototypeOf(Bytes.prototype), "length")?.get as () => number;

/** What pythonBinding in python.go gives. */
interface Inner {
  compiler: { newWasmModule(bytes: Uint8Array): WebAssembly.Module };
  /** The SHA-256 of each Wasm file of the upload. */
  libraries: string[];
  /** A key that no other process has. */
  seed: ArrayBuffer;
}

let compileAnything: (bytes: Uint8Array) => WebAssembly.Module;
const uploaded: Record<string, boolean> = Object.create(null);
let seed: CryptoKey;

export default ({ compiler, libraries, seed: key }: Inner): object => {
  compileAnything = compiler.newWasmModule.bind(compiler);
  for (const sum of libraries) uploaded[sum] = true;
  seed = engine.createSecretKey(new Bytes(key));
  return {};
};

function isUploaded(bytes: Uint8Array): boolean {
  const hash = new HashHandle("sha256", 32);
  apply(update, hash, [bytes]);
  return apply(toHex, new Bytes(apply(digest, hash, [])), []) in uploaded;
}

const headerSize = 8;
const [typeSection, importSection, exportSection] = [1, 2, 7];

/** Pyodide makes a function pointer for a JavaScript function with a module that only exports what it imports. */
function hasNoCode(bytes: Uint8Array): boolean {
  for (let at = headerSize; at < apply(lengthOf, bytes, []); ) {
    const section = bytes[at++];
    if (section !== typeSection && section !== importSection && section !== exportSection) return false;
    let size = 0;
    for (let unit = 1, byte = 0x80; byte & 0x80; unit *= 0x80) {
      byte = bytes[at++];
      size += (byte & 0x7f) * unit;
    }
    at += size;
  }
  return true;
}

export function compile(source: Uint8Array): WebAssembly.Module {
  const bytes = new Bytes(source);
  if (hasNoCode(bytes) || isUploaded(bytes)) return compileAnything(bytes);
  throw new WebAssembly.CompileError("Only a library that was uploaded with the Worker can be loaded.");
}

let draws = 0n;

/** Gives random bytes, which crypto.getRandomValues() does not do for top-level code. They are the key stream of AES. */
export function randomBytes(length: number): Uint8Array {
  const nonce = new Bytes(12);
  new DataView(nonce.buffer).setBigUint64(0, draws++);
  const encrypting = 0;
  return new Bytes(engine.newHandle(encrypting, "aes-256-gcm", seed, nonce, 16).update(new Bytes(length)));
}

/** Puts a getter in the place of each of the bindings. */
export function withhold(names: string[], get: (name: string) => never): void {
  const env = environment.getCurrentEnv() ?? {};
  // Workers see env through a proxy, which throws if it is asked to describe a property that is not configurable.
  for (const name of names) {
    Object.defineProperty(env, name, { enumerable: true, configurable: true, get: () => get(name) });
  }
}

/** Ends the process. Its node then starts another. */
export const abort = (reason: string): void => entrypoints.abortIsolate(reason);

// The platform's own streams cannot be waited for in top-level code.
export const compress = (data: Uint8Array): ArrayBuffer => zlib.zstdCompressSync(data, {});
export const decompress = (data: Uint8Array, size: number): ArrayBuffer =>
  zlib.zstdDecompressSync(data, { chunkSize: Math.max(size, 64) });
/** The mode of zlib for a zip archive's files. */
const rawInflate = 6;
export const inflate = (data: Uint8Array): ArrayBuffer => zlib.zlibSync(data, {}, rawInflate);
