// Durable Object namespaces. Objects run in their Worker's hosts, so a call goes through the node.
// Only a host calls its own classes by itself, and workerd then finds the object within the group.

import entrypoints from "cloudflare-internal:workers";
import { arrive } from "./arrivals";
import type { Inner } from "./bindings";
import { packedMethod } from "./classes";
import { sendNatively } from "./members";
import { type Members, type Method, wrapMethod } from "./natives";
import { intercept, type Route, reroute } from "./stubs";

/** How a namespace's objects are reached. name is the binding that the node knows its class by. */
export interface Reach extends Inner {
  /** Set in a host of the class's own Worker. */
  isHere: boolean;
  /** Set if a location hint could lead to another data center. */
  hints: boolean;
}

/** workerd tells an object its name only up to this length. */
const maxName = 1024;

const reaches = new WeakMap<object, Reach>();
/** A namespace for each such binding. */
export const namespaces = new Map<string, DurableObjectNamespace>();
let nativeGet: Method | undefined;

/** Making an ID takes two HMACs, so the last few are kept. */
const maxIDs = 1024;
const ids = new WeakMap<object, Map<string, DurableObjectId>>();

export function idOf(namespace: DurableObjectNamespace, id: string, name?: string): DurableObjectId {
  const known = ids.get(namespace) ?? new Map<string, DurableObjectId>();
  let found = known.get(id);
  if (!found || found.name !== name) {
    found = name === undefined ? namespace.idFromString(id) : namespace.idFromName(name);
    if (known.size === maxIDs) known.clear();
    ids.set(namespace, known.set(id, found));
  }
  return found;
}

/** The route to an object from a host of its own Worker. call is the ID of the one call that it is for, if any. */
export function withinGroup(namespace: DurableObjectNamespace, id: DurableObjectId, call?: string): Route {
  const stub = Reflect.apply(nativeGet ?? namespace.get, namespace, [id]) as Fetcher;
  return {
    fetch: (...args) => stub.fetch(...args),
    call: (path, args) =>
      path[0] === tunnelMethod
        ? arrive(call, () => tunnel(stub, args))
        : sendNatively(stub, [packedMethod], [path, args, call]),
  };
}

function wrapStub(stub: DurableObjectStub, namespace: DurableObjectNamespace, reach: Reach, hint?: string): object {
  const { id } = stub;
  const name = id.name !== undefined && id.name.length <= maxName ? id.name : undefined;
  const destination = { binding: reach.name, object: id.toString(), name, hint };
  // An object that is not running starts where it is first called.
  if (!reach.isHere || (reach.hints && hint)) return reroute(reach.node, destination, stub);
  return intercept(stub, reach.node, destination, withinGroup(namespace, id));
}

/** Makes a namespace give stubs that reach its objects. */
export function route(namespace: DurableObjectNamespace, reach: Reach): DurableObjectNamespace {
  reaches.set(namespace, reach);
  namespaces.set(reach.name, namespace);
  if (nativeGet) return namespace;
  // All namespaces share their methods.
  nativeGet = namespace.get as Method;
  for (const method of ["get", "getByName"]) {
    wrapMethod(namespace, method, (native, self, args) => {
      const stub = Reflect.apply(native, self, args) as DurableObjectStub;
      const found = reaches.get(self as object);
      const options = args[1] as DurableObjectNamespaceGetDurableObjectOptions | undefined;
      return found ? wrapStub(stub, self as DurableObjectNamespace, found, options?.locationHint) : stub;
    });
  }
  return namespace;
}

export const objects = ({ objects, ...reach }: Reach & { objects: DurableObjectNamespace }): DurableObjectNamespace =>
  route(objects, reach);

/** A stub's connect() crosses as a call of this method, with the address and the socket's two streams. */
const tunnelMethod = "__hearth_connect";

async function tunnel(stub: Fetcher, args: unknown[] = []): Promise<void> {
  const [address, readable, writable] = args as [string, ReadableStream, WritableStream];
  const socket = stub.connect(address, { allowHalfOpen: true });
  readable.pipeTo(socket.writable).catch(() => {});
  await socket.readable.pipeTo(writable);
}

/**
 * Returns what an instance exports in a class's place. workerd uses a stub without Hearth's routes when
 * it connects with it, or passes it to a loaded Worker or to an entrypoint of ctx.exports. Such calls reach
 * an object of this class, which has no state and passes them on.
 */
export function proxyClass(binding: string): unknown {
  return class extends entrypoints.DurableObject<object> {
    constructor(ctx: DurableObjectState, env: object) {
      super(ctx, env);
      const stub = namespaces.get(binding)?.get(ctx.id) as unknown as Members;
      const connect = async (socket: Socket) =>
        (stub[tunnelMethod] as Method)((await socket.opened).localAddress, socket.readable, socket.writable);
      // biome-ignore lint/correctness/noConstructorReturn: any method may be called.
      return new Proxy(this, {
        get: (self, name) => {
          if (name === "connect") return connect;
          return Reflect.get(name in self ? self : stub, name);
        },
      });
    }
  };
}
