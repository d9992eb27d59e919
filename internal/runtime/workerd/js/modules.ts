// Runs before a Worker's main module, in its isolate.

import entrypoints from "cloudflare-internal:workers";
import { carryIntoWebSockets } from "./carry";
import { backgroundWork, countWaitUntil, traceConsole } from "./invocation";
import { type Members, type Method, NativeResponse, stringify } from "./natives";
import { tagFetches } from "./outgoing";
import { answerProbes, pauseCalls } from "./pause";
import { tagSockets } from "./sockets";

export { caller, dispatch_namespace, ratelimit, secrets_store_secret, service } from "./bindings";
export { classic } from "./classic";
export { expose, foreignObjects, ownObjects } from "./objects";
export { shim } from "./shim";

// cloudflare:workers binds its waitUntil from here when it is first imported.
countWaitUntil(Object.getPrototypeOf(entrypoints));
traceConsole();
tagFetches();
tagSockets();
carryIntoWebSockets();

const events = ["fetch", "scheduled", "queue", "email", "tail"];

function handlersOf(main: Members): string[] {
  const entry = typeof main.default === "function" ? main.default.prototype : main.default;
  return events.filter((event) => typeof entry === "object" && entry !== null && event in entry);
}

/** The entrypoint that answers the node's questions. The node calls it before any request. */
export function control(main: Members, classes: string[]): ExportedHandler<Members> {
  if (Object.keys(main).length === 0) {
    throw new Error("The main module exports nothing. Add: export default { fetch(request) { … } }");
  }
  for (const name of classes) {
    const exported = main[name];
    if (typeof exported === "function") {
      answerProbes(exported);
      continue;
    }
    throw new Error(
      `The main module does not export the class "${name}", which Durable Objects or a Workflow need. Export it, or add a migration that deletes or renames it.`,
    );
  }
  const handlers = stringify(handlersOf(main));
  let first = true;
  return {
    fetch(request, env, ctx) {
      if (request.method === "PUT") {
        pauseCalls(Number(request.url.slice(request.url.lastIndexOf("/") + 1)));
        return new NativeResponse(null, { status: 204 });
      }
      if (first) {
        first = false;
        delete env.__hearth;
        // This is for storage.ts, and is not counted as work that an instance must finish.
        ctx.waitUntil(Promise.resolve((main.default as Record<string, Method> | undefined)?.hearthStarted?.(env)));
        countWaitUntil(Object.getPrototypeOf(ctx));
      }
      return new NativeResponse(`{"pending":${backgroundWork()},"handlers":${handlers}}`);
    },
  };
}
