// What the shim adds to WebSockets.

import { isInObject, keepObjectUntil } from "./expiry";
import { current, tellNode, within } from "./invocation";
import { type Method, NativePromise, withHeader, wrapMethod } from "./natives";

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

function keepObjectUntilClosed(socket: WebSocket): WebSocket {
  if (!isInObject()) return socket;
  const { promise, resolve } = NativePromise.withResolvers();
  socket.addEventListener("close", resolve);
  socket.addEventListener("error", resolve);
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
  Object.defineProperty(globalThis, "WebSocket", { value: watched });
}

/** workerd calls a WebSocket's listeners with no async context. These keep their invocation. */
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
