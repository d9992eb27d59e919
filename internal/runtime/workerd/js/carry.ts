// workerd calls some of a Worker's functions with no async context: those that
// it passed over RPC, and a WebSocket's listeners. These keep their invocation.

import entrypoints from "cloudflare-internal:workers";
import { current, type Invocation, within } from "./invocation";
import { type Members, type Method, NativePromise, wrapMethod } from "./natives";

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
  const wrappers = new WeakMap<object, WeakMap<object, Method>>();
  const NativeWebSocket = WebSocket;
  wrapMethod(WebSocket.prototype, "addEventListener", (native, target, args) => {
    const listener = args[1];
    const invocation = current();
    if (invocation && target instanceof NativeWebSocket && typeof listener === "function") {
      const own = wrappers.get(target) ?? new WeakMap();
      args[1] = own.get(listener) ?? ((event: unknown) => within(invocation, () => listener.call(target, event)));
      wrappers.set(target, own.set(listener, args[1] as Method));
    }
    return Reflect.apply(native, target, args);
  });
  wrapMethod(WebSocket.prototype, "removeEventListener", (native, target, args) => {
    const wrapper = wrappers.get(target as object)?.get(args[1] as object);
    if (wrapper) args[1] = wrapper;
    return Reflect.apply(native, target, args);
  });
}
