// The invocation that code runs for, and what the node is told about it. That goes to standard
// output as control lines, which are not lost when the process is killed.

import hooks from "node-internal:async_hooks";
import { type Method, NativePromise, print, stringify } from "./natives";

export interface Invocation {
  /** Names the invocation to the node, which holds its context. */
  handle: string;
  traced: boolean;
  /** Promises given to waitUntil, and the handler's own. */
  pending: number;
  /** The node has been told that work goes on after the response, and waits to hear of its end. */
  background: boolean;
  /** For an event whose outcome depends on them, the promises given to waitUntil. */
  work?: Promise<unknown>[];
}

const storage = new hooks.AsyncLocalStorage<Invocation>();

export const current = (): Invocation | undefined => storage.getStore();
export const within = <T>(invocation: Invocation, run: () => T): T => storage.run(invocation, run);

const maxText = 8192;

function tellNode(invocation: Invocation, fields: object): void {
  print(`hearth-control ${stringify({ handle: invocation.handle, ...fields })}`);
}

export function announceBackground(invocation: Invocation): void {
  if (invocation.background) return;
  invocation.background = true;
  tellNode(invocation, { background: true });
}

export function settle(invocation: Invocation): void {
  if (--invocation.pending > 0 || !invocation.background) return;
  invocation.background = false;
  tellNode(invocation, { background: false });
}

export function describe(error: unknown): { name: string; message: string; stack?: string } {
  if (!(error instanceof Error)) return { name: "Error", message: String(error).slice(0, maxText) };
  const frames = String(error.stack)
    .split("\n")
    .filter((line) => /^\s+at /.test(line) && !line.includes("hearth-internal:"));
  return { name: error.name, message: error.message.slice(0, maxText), stack: frames.join("\n").slice(0, maxText) };
}

export function reportException(invocation: Invocation, error: unknown): void {
  if (invocation.traced) tellNode(invocation, { exception: { ...describe(error), timestamp: Date.now() } });
}

function loggable(value: unknown): unknown {
  try {
    if (value instanceof Error) return String(value).slice(0, maxText);
    const text = stringify(value) ?? String(value);
    if (text.length > maxText) return `${(typeof value === "string" ? value : text).slice(0, maxText)}…`;
    return typeof value === "object" || Number.isFinite(value) || typeof value === "boolean" ? value : String(value);
  } catch {
    return typeof value === "bigint" ? String(value) : Object.prototype.toString.call(value);
  }
}

export function traceConsole(): void {
  for (const level of ["debug", "info", "log", "warn", "error"] as const) {
    const native = console[level].bind(console);
    console[level] = (...args: unknown[]): void => {
      const invocation = current();
      if (invocation?.traced)
        tellNode(invocation, { log: { level, message: args.map(loggable), timestamp: Date.now() } });
      native(...args);
    };
  }
}

// workerd does not wait for waitUntil when it stops, so the node asks before it
// ends an instance. A tail Worker could tell it too, but halves the throughput.
let pendingPromises = 0;
const counted = new WeakSet<object>();

export const backgroundWork = (): number => pendingPromises;

/** Makes waitUntil count, on every object that has this prototype. */
export function countWaitUntil(prototype: { waitUntil: Method }): void {
  if (counted.has(prototype)) return;
  counted.add(prototype);
  const native = prototype.waitUntil;
  prototype.waitUntil = function waitUntil(work: unknown): void {
    const invocation = current();
    pendingPromises++;
    if (invocation && invocation.pending++ === 0) announceBackground(invocation);
    // A thenable must be asked only once.
    const watched = NativePromise.resolve(work)
      .catch((error) => {
        if (invocation) reportException(invocation, error);
        throw error;
      })
      .finally(() => {
        pendingPromises--;
        if (invocation) settle(invocation);
      });
    invocation?.work?.push(watched);
    native.call(this, watched);
  };
}
