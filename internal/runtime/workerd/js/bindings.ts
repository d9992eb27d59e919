// Bindings to other Workers. Each call goes to the node with a destination, which names its
// binding. The node checks that against the version's own list.

import entrypoints from "cloudflare-internal:workers";
import { carry } from "./carry";
import { current } from "./invocation";
import { interceptMembers, type Members, type Method, toHeader } from "./natives";
import { send } from "./outgoing";

/** What hearthBinding in bindings.go gives each of these: a way to the node, and its own name. */
export interface Inner {
  node: Fetcher;
  name: string;
}

/** An RPC method or property. The handle and the destination are the first step of its path. */
function member(node: Fetcher, to: string, path: string[]): unknown {
  const native = () =>
    path.reduce((at, name) => at[name] as Members, node[`${current()?.handle ?? "-"} ${to}` as never] as Members);
  const call: Method = (...args) => {
    const invocation = current();
    return Reflect.apply(native() as never, undefined, invocation ? (carry(invocation, args) as unknown[]) : args);
  };
  return new Proxy(call, {
    get(_, name) {
      if (typeof name === "symbol") return undefined;
      if (name !== "then" && name !== "catch" && name !== "finally") return member(node, to, [...path, name]);
      return (...args: unknown[]) => (native()[name] as Method)(...args);
    },
  });
}

/** Makes a stub's calls go to what the destination's fields name. */
export function reroute<T extends object>(stub: T, node: Fetcher, destination: object): T {
  const to = toHeader(destination);
  const fetch = (input: RequestInfo | URL, init?: RequestInit) => send(node, to, input, init);
  return interceptMembers(stub, (prototype, name) => {
    if (name === "fetch") return fetch;
    if (name === "then") return undefined;
    if (typeof name === "symbol" || name in prototype) return prototype[name];
    // Before the flag "rpc", a stub has no methods but its own.
    return node["method" as never] ? member(node, to, [name]) : undefined;
  });
}

/**
 * direct leads to the same Worker, but without the invocation's handle. It is what counts when
 * workerd itself uses the stub, as it does when a loaded Worker is given one.
 */
export function service({ node, name, direct }: Inner & { direct: Fetcher }): Fetcher {
  return reroute(direct, node, { binding: name });
}

/** Makes an object of a class that has one of workerd's names. Libraries tell bindings apart by those. */
function instanceOf<T extends object>(className: string, methods: T): T {
  const { prototype } = { [className]: class {} }[className];
  Object.defineProperty(Object.assign(prototype, methods), Symbol.toStringTag, { value: className });
  return Object.create(prototype);
}

export function dispatch_namespace({ node, name }: Inner): DispatchNamespace {
  return instanceOf<DispatchNamespace>("DispatchNamespace", {
    get(script, args, options) {
      if (typeof script !== "string") throw new TypeError("get() takes the name of a Worker in the namespace.");
      // The limits are often a row of a database, with other columns and with NULL for no limit.
      const limits: DynamicDispatchLimits = {};
      for (const limit of ["cpuMs", "subRequests"] as const) {
        const value = options?.limits?.[limit] ?? undefined;
        if (value !== undefined && !(Number.isInteger(value) && value >= 0)) {
          throw new TypeError(`limits.${limit} must be a whole number, 0 or more.`);
        }
        limits[limit] = value;
      }
      const outbound = options?.outbound;
      const stub: Fetcher = Object.create(Object.getPrototypeOf(node));
      return reroute(stub, node, { binding: name, script, props: args?.props, limits, outbound });
    },
  });
}

export function ratelimit({ node, name }: Inner): RateLimit {
  const to = toHeader({ binding: name });
  return instanceOf<RateLimit>("Ratelimit", {
    limit: async (options) =>
      (await send(node, to, "http://limit/", { method: "POST", body: JSON.stringify([options]) })).json(),
  });
}

export function secrets_store_secret({ node, name }: Inner): SecretsStoreSecret {
  const to = toHeader({ binding: name });
  return instanceOf("SecretsStoreSecret", { get: async () => (await send(node, to, "http://secret/")).text() });
}

/** Nobody awaits a data point, so it counts as background work, which an instance must finish. */
export function analytics_engine({ node, name }: Inner): AnalyticsEngineDataset {
  const write = member(node, toHeader({ binding: name }), ["writeDataPoint"]) as Method;
  return instanceOf<AnalyticsEngineDataset>("AnalyticsEngineDataset", {
    writeDataPoint: (point = {}) => entrypoints.waitUntil(write(point) as Promise<unknown>),
  });
}

/** Runs the handler that a storage Worker's binding stands for. The detail is for the trace. */
export type Call = (binding: string, detail: object, event: object) => Promise<unknown>;

export function caller({ node }: Inner): Call {
  return (binding, detail, event) => (member(node, toHeader({ binding, detail }), ["run"]) as Method)(event) as never;
}
