// What the shim adds to WebSockets.

import { currentKeeper, isInObject, keepObjectUntil, keptBy } from "./expiry";
import { current, tellNode, within } from "./invocation";
import { holderOf, type Method, NativePromise, withHeader, wrapMethod } from "./natives";

/** The sockets that have come from objects, each with the ID of its call. internal/httpx/relay/shortcut.go says why. */
export const fromObjects = new WeakMap<object, string>();

/** Tells the node if a handler's response only passes such a socket on. */
export function markSocket(response: Response): Response {
  const call = response?.webSocket && fromObjects.get(response.webSocket);
  return call ? withHeader(response, "Hearth-Socket", call) : response;
}

/** The sockets that objects have got from fetch(). One that is never accepted is only passed on. */
const outgoing = new WeakSet<object>();

export function noteOutgoing(response: Response): Response {
  if (response.webSocket) outgoing.add(response.webSocket);
  return response;
}

/** A subclass may have its own, which cannot be called until its constructor has run. */
const { addEventListener } = WebSocket.prototype;

function keepObjectUntilClosed(socket: WebSocket): WebSocket {
  if (!isInObject()) return socket;
  const { promise, resolve } = NativePromise.withResolvers();
  addEventListener.call(socket, "close", resolve);
  addEventListener.call(socket, "error", resolve);
  keepObjectUntil(promise);
  return socket;
}

export function watchAccepts(): void {
  wrapMethod(WebSocket.prototype, "accept", (native, socket, args) => {
    const accepted = fromObjects.get(socket as object);
    if (accepted) tellNode("-", { accepted });
    const result = Reflect.apply(native, socket, args);
    if (outgoing.delete(socket as object)) keepObjectUntilClosed(socket as WebSocket);
    return result;
  });
}

export function watchNewWebSockets(): void {
  const watched: typeof WebSocket = new Proxy(WebSocket, {
    construct: (native, args, target) =>
      keepObjectUntilClosed(Reflect.construct(native, args, target === watched ? native : target)),
  });
  Object.defineProperty(WebSocket.prototype, "constructor", { value: watched });
  Object.defineProperty(holderOf(globalThis, "WebSocket"), "WebSocket", { value: watched });
}

/** workerd calls a WebSocket's listeners with no async context. These keep their invocation and their object's Keeper. */
export function carryIntoWebSockets(): void {
  const wrappers = new WeakMap<object, WeakMap<object, Method>>();
  const listeners = new WeakMap<object, unknown>();
  const NativeWebSocket = WebSocket;
  const wrap = (target: unknown, listener: unknown): unknown => {
    const invocation = current();
    const keeper = currentKeeper();
    if (!(invocation || keeper) || !(target instanceof NativeWebSocket) || typeof listener !== "function") {
      return listener;
    }
    const own = wrappers.get(target) ?? new WeakMap<object, Method>();
    const wrapper =
      own.get(listener) ??
      ((event: unknown) => within(invocation, () => keptBy(keeper, () => listener.call(target, event))));
    wrappers.set(target, own.set(listener, wrapper));
    listeners.set(wrapper, listener);
    return wrapper;
  };
  for (const name of ["onopen", "onmessage", "onclose", "onerror"]) {
    const { get, set } = Object.getOwnPropertyDescriptor(WebSocket.prototype, name) as { get: Method; set: Method };
    Object.defineProperty(WebSocket.prototype, name, {
      get: new Proxy(get, {
        apply(native, target) {
          const handler = native.call(target);
          return listeners.get(handler as object) ?? handler;
        },
      }),
      set: new Proxy(set, { apply: (native, target, [handler]) => native.call(target, wrap(target, handler)) }),
    });
  }
  wrapMethod(WebSocket.prototype, "addEventListener", (native, target, args) => {
    if (args.length > 1) args[1] = wrap(target, args[1]);
    return Reflect.apply(native, target, args);
  });
  wrapMethod(WebSocket.prototype, "removeEventListener", (native, target, args) => {
    const wrapper = wrappers.get(target as object)?.get(args[1] as object);
    if (wrapper) args[1] = wrapper;
    return Reflect.apply(native, target, args);
  });
}
