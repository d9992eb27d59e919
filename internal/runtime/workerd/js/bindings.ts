// Bindings that the node serves. Each call names its binding, which the node checks against the version's own list.

import entrypoints from "cloudflare-internal:workers";
import type { Destination } from "./grants";
import { toHeader } from "./natives";
import { send } from "./outgoing";
import { checkedOptions } from "./ratelimit";
import { reroute, throughNode } from "./stubs";

/** What hearthBinding in bindings.go gives each of these: a way to the node, and its own name. */
export interface Inner {
  node: Fetcher;
  name: string;
}

/** The stub of each service binding, by its name. */
export const services = new Map<string, Fetcher>();

/**
 * direct leads to the same Worker, but without the invocation's handle. It is what counts when
 * workerd itself uses the stub, as it does when a loaded Worker is given one.
 */
export function service({ node, name, direct }: Inner & { direct: Fetcher }): Fetcher {
  services.set(name, direct);
  return reroute(node, { binding: name }, direct);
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
      return reroute(node, { binding: name, script, props: args?.props, limits, outbound: options?.outbound });
    },
  });
}

export function ratelimit({ node, name }: Inner): RateLimit {
  const to = toHeader({ binding: name });
  return instanceOf<RateLimit>("Ratelimit", {
    limit: async (options) => ({
      success: (await send(node, to, `http://limit/?${toHeader(checkedOptions(options))}`)).ok,
    }),
  });
}

export function secrets_store_secret({ node, name }: Inner): SecretsStoreSecret {
  const to = toHeader({ binding: name });
  return instanceOf("SecretsStoreSecret", { get: async () => (await send(node, to, "http://secret/")).text() });
}

/** Nobody awaits a data point, so it counts as background work, which an instance must finish. */
export function analytics_engine({ node, name }: Inner): AnalyticsEngineDataset {
  const { call } = throughNode(node, { binding: name });
  return instanceOf<AnalyticsEngineDataset>("AnalyticsEngineDataset", {
    writeDataPoint: (point = {}) => entrypoints.waitUntil(call(["writeDataPoint"], [point])),
  });
}

/** Runs a queue's consumer on a batch. */
export type Call = (destination: Destination, batch: object) => Promise<unknown>;

export function caller({ node }: Inner): Call {
  return (destination, batch) => throughNode(node, destination).call(["run"], [batch]);
}
