// Runs before a Worker's main module, in its isolate.

import entrypoints from "cloudflare-internal:workers";
import { carryIntoWebSockets } from "./carry";
import { answerProbes, holdCalls } from "./handover";
import { backgroundWork, countWaitUntil, traceConsole } from "./invocation";
import { type Members, type Method, NativeResponse, stringify } from "./natives";
import { ticketFetch } from "./outgoing";
import { ticketSockets } from "./sockets";

export { caller, dispatch_namespace, ratelimit, secrets_store_secret, service } from "./bindings";
export { classic } from "./classic";
export { door } from "./door";
export { expose, foreignObjects, ownObjects } from "./objects";

// cloudflare:workers binds its waitUntil from here when it is first imported.
countWaitUntil(Object.getPrototypeOf(entrypoints));
traceConsole();
ticketFetch();
ticketSockets();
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
        holdCalls(Number(request.url.slice(request.url.lastIndexOf("/") + 1)));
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
