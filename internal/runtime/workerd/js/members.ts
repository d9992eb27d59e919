// Stand-ins for workerd's RpcProperty and RpcPromise. With workerd's own, Hearth would not see the
// arguments and results of a call, which it must translate (see carry.ts).

import entrypoints from "cloudflare-internal:workers";
import type { Members, Method } from "./natives";
import { snapshot } from "./values";

/** Calls the method at the path, or with no args reads the property there. */
export type Send = (path: string[], args?: unknown[]) => Promise<unknown>;

const ignore = () => {};

/** outcome is the value itself, if that has been asked for already. */
function remoteValue(prototype: Members, send: Send, path: string[], outcome?: Promise<unknown>): unknown {
  return new Proxy(ignore, {
    getPrototypeOf: () => prototype,
    apply: (_target, _self, args) => result(send(path, args)),
    get(_, name) {
      if (name === "then" || name === "catch" || name === "finally") {
        return (...args: unknown[]) => {
          const promise = outcome ?? send(path);
          return Reflect.apply(promise[name], promise, args);
        };
      }
      if (name === Symbol.dispose && outcome) {
        return () => void outcome.then((value) => (value as Disposable | undefined)?.[Symbol.dispose]?.(), ignore);
      }
      return typeof name === "symbol" || name in prototype ? prototype[name] : member(send, [...path, name]);
    },
  });
}

/** A method or a property on the other side. */
export const member = (send: Send, path: string[]): unknown =>
  remoteValue(entrypoints.RpcProperty.prototype, send, path);

/** A call's result. What is done to it before it has come, as in `stub.open().add(1)`, is done once it has. */
export function result(outcome: Promise<unknown>): unknown {
  // As with workerd's own, a failure that nobody awaits is no unhandled rejection.
  outcome.catch(ignore);
  const pipeline: Send = (path, args) => {
    const copied = args && snapshot(args);
    return outcome.then((value) => reach(value, path, copied));
  };
  return remoteValue(entrypoints.RpcPromise.prototype, pipeline, [], outcome);
}

function reach(root: unknown, path: string[], args?: unknown[]): unknown {
  let self: unknown;
  let value = root;
  for (const name of path) {
    self = value;
    value = Object(self) === self ? (self as Members)[name] : undefined;
    if (value === undefined && !(Object(self) === self && name in (self as object))) {
      throw new TypeError(`The RPC receiver does not implement the method "${name}".`);
    }
  }
  if (!args) return value;
  if (typeof value !== "function") throw new TypeError(`"${path.join(".")}" is not a function.`);
  return Reflect.apply(value as Method, self, args);
}

/** Sends by one of workerd's own stubs. */
export async function sendNatively(stub: unknown, path: string[], args?: unknown[]): Promise<unknown> {
  const at = path.reduce((value, name) => (value as Members)[name], stub);
  return args ? Reflect.apply(at as Method, undefined, args) : at;
}
