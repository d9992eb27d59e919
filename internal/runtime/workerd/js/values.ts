// Walks the values that go into an RPC call or come out of one.

import type { Members } from "./natives";

/** Most values are shallow, and noting each container that has been seen would cost more than the walk. */
const cyclesFromDepth = 3;

/** Returns what a container holds, and undefined for any other value. */
function contents(value: object): Iterable<unknown> | undefined {
  if (Array.isArray(value) || value instanceof Set) return value;
  if (value instanceof Map) return [...value.keys(), ...value.values()];
  return Object.getPrototypeOf(value) === Object.prototype ? Object.values(value) : undefined;
}

/** Reports whether the value, or an object or function anywhere in it, passes the test. */
export function contains(root: unknown, test: (value: object) => boolean): boolean {
  let seen: Set<object> | undefined;
  const visit = (value: object, depth: number): boolean => {
    if (test(value)) return true;
    if (depth >= cyclesFromDepth) {
      seen ??= new Set();
      if (seen.has(value)) return false;
      seen.add(value);
    }
    for (const inner of contents(value) ?? []) {
      if (Object(inner) === inner && visit(inner as object, depth + 1)) return true;
    }
    return false;
  };
  return Object(root) === root && visit(root as object, 0);
}

/** Copies a value's containers. replace sees each object and function first, and gives undefined to leave it. */
export function copy(root: unknown, replace: (value: object) => unknown): unknown {
  const copies = new Map<object, unknown>();
  const remember = <T>(value: object, made: T): T => {
    copies.set(value, made);
    return made;
  };
  const visit = (any: unknown): unknown => {
    if (Object(any) !== any) return any;
    const value = any as object;
    if (copies.has(value)) return copies.get(value);
    const replacement = replace(value);
    if (replacement !== undefined) return remember(value, replacement);
    if (value instanceof Set) {
      const set = remember(value, new Set());
      for (const inner of value) set.add(visit(inner));
      return set;
    }
    if (value instanceof Map) {
      const map = remember(value, new Map());
      for (const [key, inner] of value) map.set(visit(key), visit(inner));
      return map;
    }
    if (!contents(value)) return value;
    const made = remember(value, (Array.isArray(value) ? value.slice() : { ...value }) as Members);
    for (const [name, inner] of Object.entries(value)) made[name] = visit(inner);
    return made;
  };
  return visit(root);
}

const clone = structuredClone.bind(globalThis);
const canChange = (value: object): boolean =>
  value instanceof ArrayBuffer || ArrayBuffer.isView(value) || value instanceof Date;

/** Copies the arguments of a call that is sent later. The caller may change them meanwhile. */
export const snapshot = (args: unknown[]): unknown[] =>
  copy(args, (value) => (canChange(value) ? clone(value) : undefined)) as unknown[];

/** Reports whether JSON would give the same value back. */
export function isJSON(value: unknown, depth = 0): boolean {
  const maxDepth = 32;
  if (typeof value !== "object")
    return typeof value === "string" || typeof value === "boolean" || Number.isFinite(value);
  if (value === null) return true;
  const isContainer = Array.isArray(value) || Object.getPrototypeOf(value) === Object.prototype;
  return isContainer && depth < maxDepth && Object.values(value).every((inner) => isJSON(inner, depth + 1));
}
