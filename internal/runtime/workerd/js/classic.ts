// Runs a Worker that is written in service-worker syntax as if it were a module,
// since workerd gives such a script no extension and only one entrypoint.

import environment from "cloudflare-internal:env";
import { type Members, type Method, NativePromise } from "./natives";

type Listener = Method | { handleEvent: Method };

/** For each handler, the fields of its event. */
const events: Record<string, (argument: never) => object> = {
  fetch: (request: Request) => ({ request }),
  tail: (traces: unknown[]) => ({ events: traces, traces }),
  scheduled: (controller: object) => ({ ...controller }),
  queue: (batch: object) => ({ ...batch }),
};

async function fire(type: string, listeners: Set<Listener>, fields: object, ctx: ExecutionContext): Promise<unknown> {
  let response: unknown;
  const event = Object.assign(new Event(type), fields, {
    waitUntil: (work: Promise<unknown>) => ctx.waitUntil(work),
    passThroughOnException: () => ctx.passThroughOnException(),
    respondWith(value: unknown) {
      if (response) throw new DOMException("respondWith() has already been called.", "InvalidStateError");
      response = NativePromise.resolve(value);
    },
  });
  for (const listener of listeners) {
    if (typeof listener === "function") listener.call(globalThis, event);
    else listener.handleEvent(event);
    if (response) return response;
  }
  return "request" in fields ? fetch(fields.request as Request) : undefined;
}

/** Runs the script, with its bindings as globals, and returns its listeners as exports. */
export function classic(script: string, name: string, wasm: Members): Members {
  const handlers: Members = {};
  const listeners = new Map<string, Set<Listener>>();
  const global = globalThis as unknown as Record<string, Method>;
  const { addEventListener, removeEventListener } = global;
  global.addEventListener = (type, listener, options) => {
    if (typeof type !== "string" || !Object.hasOwn(events, type)) {
      return addEventListener.call(globalThis, type, listener, options);
    }
    const all = listeners.get(type) ?? new Set();
    listeners.set(type, all.add(listener as Listener));
    handlers[type] = (argument: never, _: unknown, ctx: ExecutionContext) =>
      fire(type, all, events[type](argument), ctx);
  };
  global.removeEventListener = (type, listener, options) =>
    listeners.get(type as string)?.delete(listener as Listener) ??
    removeEventListener.call(globalThis, type, listener, options);
  Object.assign(globalThis, environment.getCurrentEnv(), wasm);
  global.eval(`${script}\n//# sourceURL=${name}`);
  return { default: handlers };
}
