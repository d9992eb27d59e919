// Stands between workerd and each Durable Object, to unpack its calls and to tell the node of its invocations.
//
// workerd gets a stand-in for each object, and the object's code never sees that. Its class and its
// methods stay as they are, since libraries know a method by its identity.

import { arrive, arrived, awaitsHeader, callHeader, hasArrived, notYet } from "./arrivals";
import { isStub, pack, unpack } from "./carry";
import { Keeper } from "./expiry";
import { countWaitUntil, describe, requestFields, tellNode } from "./invocation";
import { type Members, type Method, NativePromise, NativeRequest, NativeResponse, wrapMethod } from "./natives";
import { follow } from "./receiver";
import { isObserved, owning, rayOf } from "./records";

const handlers = new Set(["fetch", "alarm", "webSocketMessage", "webSocketClose", "webSocketError"]);
const { now } = Date;
const { random } = Math;

interface Place {
  entrypoint: string;
  object: string;
  keeper: Keeper;
}

/** Runs work as an invocation of an object. */
function invoke(place: Place, method: string, args: unknown[], work: () => unknown): unknown {
  const began = now();
  const request = method === "fetch" && args[0] instanceof NativeRequest ? args[0] : undefined;
  const newID = () => `${request ? rayOf(request) : ""}/${random().toString(36).slice(2)}`;
  const id = isObserved ? newID() : undefined;
  const tell = (fields: object) => {
    const what =
      handlers.has(method) || method === "constructor" ? { event: method } : { event: "rpc", detail: method };
    const { entrypoint, object } = place;
    tellNode("-", {
      ended: {
        id: id ?? newID(),
        entrypoint,
        object,
        ...what,
        ...requestFields(request),
        ms: now() - began,
        ...fields,
      },
    });
  };
  const succeed = (result: unknown) => {
    if (id && method !== "constructor") tell({ status: result instanceof NativeResponse ? result.status : undefined });
    return result;
  };
  const fail = (error: unknown): never => {
    tell({ exception: describe(error) });
    throw error;
  };
  let result: unknown;
  try {
    result = place.keeper.run(id ? () => owning(id, work) : work);
  } catch (error) {
    return fail(error);
  }
  return result instanceof NativePromise ? result.then(succeed, fail) : succeed(result);
}

/** The method that takes a call with packed values: its path, its arguments unless it reads a property, and its ID. */
export const packedMethod = "__hearth_call";

/** A Proxy must give such a member as it is. */
const isFixed = (object: object, name: string): boolean =>
  Object.getOwnPropertyDescriptor(object, name)?.configurable === false;

function standIn(object: Members, place: Place): Members {
  const takePacked = (path: string[], args?: unknown[], call?: string) =>
    arrive(call, () => pack(follow(proxy, false, path, unpack(args) as unknown[] | undefined)));
  const fetch = (incoming: Request) => {
    const awaits = incoming.headers.get(awaitsHeader);
    if (awaits) return new NativeResponse(null, { status: hasArrived(awaits) ? arrived : notYet });
    const call = incoming.headers.get(callHeader);
    const request = call ? new NativeRequest(incoming) : incoming;
    if (call) request.headers.delete(callHeader);
    if (typeof object.fetch !== "function") throw new Error("Handler does not export a fetch() function.");
    return arrive(call ?? undefined, () => invoke(place, "fetch", [request], () => (object.fetch as Method)(request)));
  };
  const proxy: Members = new Proxy(object, {
    get(_, name) {
      if (name === packedMethod) return takePacked;
      if (name === "fetch" && !isFixed(object, name)) return fetch;
      const member = object[name];
      const isMethod = typeof member === "function" && !isStub(member) && !(name in Object.prototype);
      if (typeof name !== "string" || !isMethod || isFixed(object, name)) return member;
      const method = (...args: unknown[]) =>
        invoke(place, name, args, () => Reflect.apply(member as Method, object, args));
      return Object.assign(method, member);
    },
  });
  return proxy;
}

/** workerd would give a bookmark that nothing can restore, and an app would learn that only when it needs to. */
function refuseBookmarks(storage: DurableObjectStorage): void {
  if (!storage.getCurrentBookmark) return;
  wrapMethod(storage, "getCurrentBookmark", async () => {
    throw new Error(
      "Hearth has no point-in-time recovery for Durable Objects, so getCurrentBookmark() has none to give.",
    );
  });
}

let stateIsWrapped = false;

/** All objects share these methods. Their classes are no globals, so the first object is the first chance to reach them. */
function wrapState(state: DurableObjectState): void {
  if (stateIsWrapped) return;
  stateIsWrapped = true;
  refuseBookmarks(state.storage);
  countWaitUntil(state);
}

/** Sends a request to an object of one of the Worker's classes. */
export type FetchOwn = (className: string, id: DurableObjectId, request: Request) => Promise<Response>;

/** Returns a class whose objects have stand-ins. */
export function withStandIns(main: Members, entrypoint: string, fetchOwn: FetchOwn): unknown {
  const own = main[entrypoint];
  if (typeof own !== "function") return own;
  return new Proxy(own, {
    construct(_, args) {
      const { id, storage } = (args[0] ?? {}) as Partial<DurableObjectState>;
      if (storage) wrapState(args[0]);
      // The stand-in itself answers a question about a call.
      const touch = async () =>
        fetchOwn(
          entrypoint,
          id as DurableObjectId,
          new NativeRequest("http://object/", { headers: { [awaitsHeader]: "-" } }),
        );
      const place = { entrypoint, object: String(id?.name ?? id).slice(0, 200), keeper: new Keeper(touch) };
      return standIn(invoke(place, "constructor", args, () => Reflect.construct(own, args)) as Members, place);
    },
  });
}
