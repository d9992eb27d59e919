// Bindings to other Workers. Each call goes to the node with a destination, which names its
// binding. The node checks that against the version's own list.

import { carry } from "./carry";
import { current } from "./invocation";
import { type Members, type Method, toHeader } from "./natives";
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

/** A stub for what the destination's fields name, with further members of its own. */
export function stub(node: Fetcher, destination: object, own?: object): Fetcher {
  const to = toHeader(destination);
  const fetch = (input: RequestInfo | URL, init?: RequestInit) => send(node, to, input, init);
  return new Proxy({ fetch, ...own } as Members, {
    get(target, name) {
      if (name in target || typeof name === "symbol" || name === "then") return target[name];
      // Before the flag "rpc", a stub has no methods but its own.
      return node["method" as never] ? member(node, to, [name]) : undefined;
    },
  }) as unknown as Fetcher;
}

export function service({ node, name }: Inner): Fetcher {
  return stub(node, { binding: name });
}

export function dispatch_namespace({ node, name }: Inner): DispatchNamespace {
  return {
    get(script, args, options) {
      if (typeof script !== "string") throw new TypeError("get() takes the name of a Worker in the namespace.");
      for (const [limit, value] of Object.entries(options?.limits ?? {})) {
        if (value !== undefined && !(Number.isInteger(value) && value >= 0)) {
          throw new TypeError(`limits.${limit} must be a whole number, 0 or more.`);
        }
      }
      const { limits, outbound } = options ?? {};
      return stub(node, { binding: name, script, props: args?.props, limits, outbound });
    },
  };
}

export function ratelimit({ node, name }: Inner): RateLimit {
  const to = toHeader({ binding: name });
  return {
    limit: async (options) =>
      (await send(node, to, "http://limit/", { method: "POST", body: JSON.stringify([options]) })).json(),
  };
}

export function secrets_store_secret({ node, name }: Inner): SecretsStoreSecret {
  return { get: async () => (await send(node, toHeader({ binding: name }), "http://secret/")).text() };
}

/** Runs the handler that a storage Worker's binding stands for. The detail is for the trace. */
export type Call = (binding: string, detail: object, event: object) => Promise<unknown>;

export function caller({ node }: Inner): Call {
  return (binding, detail, event) => (member(node, toHeader({ binding, detail }), ["run"]) as Method)(event) as never;
}
