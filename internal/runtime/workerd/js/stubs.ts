// Stubs whose calls go through the node. Each call names its destination, which the node checks
// against the version's own bindings.

import entrypoints from "cloudflare-internal:workers";
import { arrived } from "./arrivals";
import { translating } from "./carry";
import type { Destination } from "./grants";
import { current } from "./invocation";
import { member, type Send, sendNatively } from "./members";
import { interceptMembers, NativeRequest, toHeader } from "./natives";
import { Channel } from "./order";
import { send, sendCopy } from "./outgoing";
import { snapshot } from "./values";
import { fromObjects } from "./websockets";

/** Where each stub leads. A stub that is listed here can be passed to another process. */
export const destinations = new WeakMap<object, Destination>();

/** The two kinds of calls on a stub. */
export interface Route {
  fetch(input: RequestInfo | URL, init?: RequestInit): Promise<Response>;
  /** Takes and gives packed values. */
  call: Send;
}

/** The handle and the destination are the first step of an RPC call's path. */
export function throughNode(node: Fetcher, destination: Destination): Route {
  const to = toHeader(destination);
  return {
    fetch: (input, init) => send(node, to, input, init),
    call: (path, args) => sendNatively(node, [`${current()?.handle ?? "-"} ${to}`, ...path], args),
  };
}

const pause = (milliseconds: number) => scheduler.wait(milliseconds);

/** Is throughNode for a Durable Object, whose calls keep their order. */
function inOrder(node: Fetcher, destination: Destination): Route {
  const hasArrived = async (awaits: string) =>
    (await throughNode(node, { ...destination, awaits }).fetch("http://object/")).status === arrived;
  const channel = new Channel(hasArrived, pause);
  const add = <T>(sendTo: (to: Destination, call: string) => Promise<T>): Promise<T> => {
    const { outcome, over } = channel.add((call) => sendTo({ ...destination, call }, call));
    // A call that nobody awaits would arrive almost at once within one process. Here it must outlast its request.
    entrypoints.waitUntil(over);
    return outcome;
  };
  return {
    async fetch(input, init) {
      const request = new NativeRequest(input, init);
      const encodeResponseBody = init?.encodeResponseBody;
      return add(async (to, call) => {
        const response = await sendCopy(node, toHeader(to), request, encodeResponseBody);
        if (response.webSocket) fromObjects.set(response.webSocket, call);
        return response;
      });
    },
    call(path, given) {
      const args = given && channel.isBusy ? snapshot(given) : given;
      return add((to) => throughNode(node, to).call(path, args));
    },
  };
}

/** Makes a stub's calls take a route. node shows whether the Worker's compatibility date has RPC. */
export function intercept<T extends object>(stub: T, node: Fetcher, destination: Destination, route: Route): T {
  destinations.set(stub, destination);
  const call = translating(route.call);
  return interceptMembers(stub, (prototype, name) => {
    if (name === "fetch") return route.fetch;
    if (name === "then") return undefined;
    if (typeof name === "symbol" || name in prototype) return prototype[name];
    return node["method" as never] ? member(call, [name]) : undefined;
  });
}

/** Makes a stub's calls go through the node. Without a stub, it makes one that only looks like workerd's. */
export function reroute<T extends object = Fetcher>(node: Fetcher, destination: Destination, stub?: T): T {
  const isObject = destination.object !== undefined || destination.grant?.isObject;
  const route = isObject ? inOrder(node, destination) : throughNode(node, destination);
  return intercept(stub ?? Object.create(Object.getPrototypeOf(node)), node, destination, route);
}
