// What the node needs for the logs that it keeps: which record a console line belongs to, and
// what nothing else tells it. internal/runtime/launcher/output.go reads all this.

import hooks from "node-internal:async_hooks";

/** A record's ID, or a visitor's request, whose ray is that. Reading a header is slow, and few requests need it. */
export type Owner = string | Request;

const owners = new hooks.AsyncLocalStorage<Owner>();

export const owning = <T>(owner: Owner, run: () => T): T => owners.run(owner, run);

export const rayOf = (request: Request): string => request.headers.get("Cf-Ray")?.slice(0, 100) ?? "";

export function currentRecord(): string | undefined {
  const owner = owners.getStore();
  return typeof owner === "object" ? rayOf(owner) : owner;
}

/** Set if the Worker had observability when it started. Without, only its exceptions are told of. */
export let isObserved = false;

/** A line begins with its record's ID, between two of these. */
const mark = "\x1e";

export function observe(): void {
  isObserved = true;
}

/** Returns the arguments of a call of console, with the mark. */
export function marked(args: unknown[], id: string | undefined): unknown[] {
  if (!isObserved || !id) return args;
  // The first argument may be a format.
  const [first, ...rest] = args;
  const prefix = mark + id.replaceAll("%", "") + mark;
  return typeof first === "string" ? [`${prefix} ${first}`, ...rest] : [prefix, ...args];
}
