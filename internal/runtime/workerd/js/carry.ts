// workerd calls some of a Worker's functions with no async context: those that
// it passed over RPC, and a WebSocket's listeners. These keep their invocation.

import entrypoints from "cloudflare-internal:workers";
import { current, type Invocation, within } from "./invocation";
import { type Members, type Method, NativePromise } from "./natives";

const { RpcTarget, RpcStub, RpcPromise, RpcProperty } = entrypoints;
const maxDepth = 3;

class StandIn extends RpcTarget {}

export const isStub = (value: unknown): boolean =>
  value instanceof RpcStub || value instanceof RpcPromise || value instanceof RpcProperty;

function bound(invocation: Invocation, method: Method, self?: unknown): Method {
  return (...args) =>
    carry(
      invocation,
      within(invocation, () => method.apply(self, args)),
    );
}

/** workerd pipelines no call on a Proxy, so the Proxy is the prototype of a real RpcTarget. */
function standIn(invocation: Invocation, target: Members): object {
  const members = new Proxy(Object.create(RpcTarget.prototype), {
    get(_, name) {
      if (typeof name === "string" && Object.hasOwn(target, name)) return undefined;
      const member = within(invocation, () => target[name]);
      const isMethod = typeof member === "function" && !isStub(member) && !(name in Object.prototype);
      return isMethod ? bound(invocation, member as Method, target) : member;
    },
  });
  return Object.setPrototypeOf(new StandIn(), members);
}

/** Returns a value that is about to cross, with its functions and RpcTargets bound to the invocation. */
export function carry(invocation: Invocation, value: unknown, depth = 0): unknown {
  if (typeof value === "function") {
    return isStub(value) ? value : Object.assign(bound(invocation, value as Method), value);
  }
  if (typeof value !== "object" || value === null) return value;
  if (value instanceof NativePromise) return value.then((result) => carry(invocation, result));
  if (value instanceof RpcTarget) return standIn(invocation, value as Members);
  const list = Array.isArray(value);
  if (depth === maxDepth || (!list && Object.getPrototypeOf(value) !== Object.prototype)) return value;
  let copy: Members | undefined;
  for (const [name, member] of Object.entries(value)) {
    const carried = carry(invocation, member, depth + 1);
    if (Object.is(carried, member)) continue;
    copy ??= Object.assign(list ? [] : {}, value) as Members;
    copy[name] = carried;
  }
  return copy ?? value;
}

export function carryIntoWebSockets(): void {
  const prototype = WebSocket.prototype as unknown as Record<string, Method>;
  const { addEventListener, removeEventListener } = prototype;
  const wrappers = new WeakMap<object, WeakMap<object, Method>>();
  prototype.addEventListener = function (this: object, type, listener, options) {
    const invocation = current();
    if (!invocation || typeof listener !== "function") return addEventListener.call(this, type, listener, options);
    const own = wrappers.get(this) ?? new WeakMap();
    const wrapper = own.get(listener) ?? ((event: unknown) => within(invocation, () => listener.call(this, event)));
    wrappers.set(this, own.set(listener, wrapper));
    return addEventListener.call(this, type, wrapper, options);
  };
  prototype.removeEventListener = function (this: object, type, listener, options) {
    return removeEventListener.call(this, type, wrappers.get(this)?.get(listener as object) ?? listener, options);
  };
}
