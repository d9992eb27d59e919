// The invocation that code runs for, and what the node is told about it. That goes to standard
// output as control lines, which are not lost when the process is killed.

import hooks from "node-internal:async_hooks";
import { keepObjectUntil } from "./expiry";
import { NativePromise, print, stringify, wrapMethod } from "./natives";
import { currentRecord, marked, rayOf } from "./records";

export interface Invocation {
  /** Names the invocation to the node, which holds its context. */
  handle: string;
  traced: boolean;
  /** The ID of its record in the kept logs. */
  record?: string;
  /** Promises given to waitUntil, and the handler's own. */
  pending: number;
  /** The node has been told that work goes on after the response, and waits to hear of its end. */
  background: boolean;
  /** For an event whose outcome depends on them, the promises given to waitUntil. */
  work?: Promise<unknown>[];
  /** What that work has thrown, which has been logged. */
  logged?: unknown[];
}

const storage = new hooks.AsyncLocalStorage<Invocation | undefined>();

export const current = (): Invocation | undefined => storage.getStore();
export const within = <T>(invocation: Invocation | undefined, run: () => T): T => storage.run(invocation, run);

const maxText = 8192;

export function tellNode(handle: string, fields: object): void {
  print(`hearth-control ${stringify({ handle, ...fields })}`);
}

export function announceBackground(invocation: Invocation): void {
  if (invocation.background) return;
  invocation.background = true;
  tellNode(invocation.handle, { background: true });
}

export function settle(invocation: Invocation): void {
  if (--invocation.pending > 0 || !invocation.background) return;
  invocation.background = false;
  tellNode(invocation.handle, { background: false });
}

/** Anything can be thrown, also what cannot be made into text. */
export function describe(error: unknown): { name: string; message: string; stack?: string } {
  try {
    if (!(error instanceof Error)) return { name: "Error", message: String(error).slice(0, maxText) };
    const frames = String(error.stack)
      .split("\n")
      .filter((line) => /^\s+at /.test(line) && !line.includes("hearth-internal:"));
    return {
      name: String(error.name).slice(0, maxText),
      message: String(error.message).slice(0, maxText),
      stack: frames.join("\n").slice(0, maxText),
    };
  } catch {
    return { name: "Error", message: "What was thrown cannot be shown as text." };
  }
}

export function reportException(invocation: Invocation, error: unknown): void {
  if (invocation.traced) tellNode(invocation.handle, { exception: { ...describe(error), timestamp: Date.now() } });
}

export function requestFields(request?: Request): object {
  // The query often holds a secret.
  return request ? { method: request.method, url: request.url.split("?", 1)[0].slice(0, maxText) } : {};
}

/** What is known of where an exception left the Worker's code. */
interface Exit {
  /** "fetch", "queue" and so on, or "waitUntil". */
  handler: string;
  detail?: string;
  request?: Request;
  record?: string;
  /** It goes back to a Worker, which may catch it. */
  called?: boolean;
}

/** Tells the node of an exception. workerd's own line has no stack and no request. */
export function logUncaught(error: unknown, { request, record, ...exit }: Exit): void {
  const ray = request && rayOf(request);
  tellNode("-", { uncaught: { ...describe(error), ...exit, ...requestFields(request), ray, record: record ?? ray } });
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
  for (const level of ["debug", "info", "log", "warn", "error"]) {
    wrapMethod(console, level, (native, self, args) => {
      const invocation = current();
      if (invocation?.traced) {
        tellNode(invocation.handle, { log: { level, message: args.map(loggable), timestamp: Date.now() } });
      }
      return Reflect.apply(native, self, marked(args, invocation?.record ?? currentRecord()));
    });
  }
}

// workerd does not wait for waitUntil when it stops, so the node asks before it
// ends an instance. A tail Worker could tell it too, but halves the throughput.
let pendingPromises = 0;

export const backgroundWork = (): number => pendingPromises;

/** Makes waitUntil count, on every object that shares the method with this one. */
export function countWaitUntil(object: object): void {
  wrapMethod(object, "waitUntil", (native, self, args) => {
    if (args.length === 0) return native.call(self);
    const invocation = current();
    // A thenable must be asked only once.
    const promise = NativePromise.resolve(args[0]);
    // This comes first, as it throws when there is no request.
    native.call(self, promise);
    pendingPromises++;
    if (invocation && invocation.pending++ === 0) announceBackground(invocation);
    invocation?.work?.push(promise);
    const record = invocation?.record ?? currentRecord();
    const watched = keepObjectUntil(promise)
      .catch((error) => {
        if (invocation) reportException(invocation, error);
        invocation?.logged?.push(error);
        logUncaught(error, { handler: "waitUntil", record });
      })
      .finally(() => {
        pendingPromises--;
        if (invocation) settle(invocation);
      });
    native.call(self, watched);
  });
}
