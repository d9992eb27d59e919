// Translates the values of an RPC call between two processes. The sender packs them, and the receiver unpacks them.
//
//   - workerd calls a function or an RpcTarget that was passed with no async context. Packed, it keeps its invocation.
//   - A stub of an object or a service becomes a grant, and then a stub again.
//   - An RpcStub that arrives gets a stand-in, so that the values of its own calls are translated too.

import entrypoints from "cloudflare-internal:workers";
import type { Grant } from "./grants";
import { current, type Invocation, within } from "./invocation";
import { member, result, type Send, sendNatively } from "./members";
import { type Members, type Method, NativePromise } from "./natives";
import { contains, copy } from "./values";

const { RpcTarget, RpcStub, RpcPromise, RpcProperty, ServiceStub } = entrypoints;

export const isStub = (value: unknown): boolean =>
  value instanceof RpcStub || value instanceof RpcPromise || value instanceof RpcProperty;

/** How stubs and grants are turned into each other. */
interface Exchange {
  /** Gives undefined for a stub that Hearth did not see being made. */
  grantFor(stub: object): Grant | undefined;
  stubFor(grant: Grant): object;
}

let exchange: Exchange;

export function exchangeBy(chosen: Exchange): void {
  exchange = chosen;
}

/** Hearth's own news travel among a call's values as a Map with one of these keys. No JSON that a visitor sends gives a Map. */
const grantKey = "__hearth_grant";
const failureKey = "__hearth_failure";

/** workerd's own object, for each stand-in that Worker code has in its place. */
export const originals = new WeakMap<object, object>();

class StandIn extends RpcTarget {}

/** workerd pipelines no call on a Proxy, so the Proxy is the prototype of a real RpcTarget. */
const targetWith = (get: (name: string | symbol) => unknown): object =>
  Object.setPrototypeOf(new StandIn(), new Proxy(Object.create(RpcTarget.prototype), { get: (_, name) => get(name) }));

function bound(invocation: Invocation | undefined, method: Method, self?: unknown): Method {
  return (...args) => {
    const returned = within(invocation, () => method.apply(self, unpack(args) as unknown[]));
    return pack(returned, invocation);
  };
}

function packTarget(invocation: Invocation | undefined, target: Members): object {
  return targetWith((name) => {
    if (typeof name === "string" && Object.hasOwn(target, name)) return undefined;
    const found = within(invocation, () => target[name]);
    if (name in Object.prototype) return found;
    return typeof found === "function" && !isStub(found)
      ? bound(invocation, found as Method, target)
      : pack(found, invocation);
  });
}

/** A stub with no grant is called back here, so it lasts only as long as the sender's request. */
function packStub(invocation: Invocation | undefined, stub: Members): object {
  const grant = exchange.grantFor(stub);
  if (grant) return new Map([[grantKey, grant]]);
  return targetWith((name) => {
    const isMethod = typeof name === "string" && name !== "then" && name !== "dup" && !(name in Object.prototype);
    return isMethod ? bound(invocation, (...args) => Reflect.apply(stub[name] as Method, stub, args)) : undefined;
  });
}

const needsPacking = (value: object): boolean =>
  typeof value === "function" || value instanceof RpcTarget || value instanceof ServiceStub;

/** Returns a value, or a promise of one, in the form in which it crosses. */
export function pack(root: unknown, invocation = current()): unknown {
  if (root instanceof NativePromise || root instanceof RpcPromise || root instanceof RpcProperty) {
    return NativePromise.resolve(root).then((value) => pack(value, invocation));
  }
  if (!contains(root, needsPacking)) return root;
  return copy(root, (value) => {
    if (originals.has(value)) return originals.get(value);
    if (!needsPacking(value) || isStub(value)) return undefined;
    if (typeof value === "function") return Object.assign(bound(invocation, value as Method), value);
    return value instanceof RpcTarget
      ? packTarget(invocation, value as Members)
      : packStub(invocation, value as Members);
  });
}

/** Packs an exception as a result. If it were thrown on, workerd would change or drop fields such as retryable. */
export const packFailure = (error: unknown): unknown => new Map([[failureKey, [error, { ...(error as object) }]]]);

/** Makes a sender of packed values into one of the Worker's own. */
export const translating =
  (send: Send): Send =>
  (path, args) =>
    send(path, args && (pack(args) as unknown[])).then(unpack);

function unpackRpcStub(stub: Members): object {
  const send = translating((path, args) => sendNatively(stub, path, args));
  const standIn = new Proxy(stub, {
    apply: (_target, _self, args) => result(send([], args)),
    // If the Worker gives the stand-in to workerd itself, that looks for its methods in this way.
    getOwnPropertyDescriptor: (_, name) => (typeof name === "string" ? { configurable: true } : undefined),
    get(_, name) {
      if (name === "dup") return () => unpackRpcStub((stub.dup as Method)() as Members);
      if (name === Symbol.dispose) return () => (stub[name] as Method)();
      const isLocal = typeof name === "symbol" || name === "then" || name in RpcStub.prototype;
      return isLocal ? stub[name] : member(send, [name]);
    },
  });
  originals.set(standIn, stub);
  return standIn;
}

const needsUnpacking = (value: object): boolean =>
  value instanceof RpcStub || (value instanceof Map && value.has(grantKey));

/** Returns a value that has crossed, in the form that Worker code expects. */
export function unpack(root: unknown): unknown {
  if (root instanceof Map && root.has(failureKey)) throw Object.assign(...(root.get(failureKey) as [object, object]));
  if (!contains(root, needsUnpacking)) return root;
  const unpacked = copy(root, (value) => {
    if (!needsUnpacking(value)) return undefined;
    return value instanceof Map ? exchange.stubFor(value.get(grantKey)) : unpackRpcStub(value as Members);
  }) as object;
  // workerd gives a result a way to dispose of all the stubs in it.
  const disposer = Object.getOwnPropertyDescriptor(root, Symbol.dispose);
  return disposer && !needsUnpacking(root as object)
    ? Object.defineProperty(unpacked, Symbol.dispose, disposer)
    : unpacked;
}
