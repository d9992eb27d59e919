// Runs before the main module of a Worker that is written as ES modules.

import entrypoints from "cloudflare-internal:workers";
import { countWaitUntil, report } from "./background";

// cloudflare:workers binds its waitUntil from here when it is first imported.
countWaitUntil(Object.getPrototypeOf(entrypoints));

const events = ["fetch", "scheduled", "queue", "email", "tail"];

type Exports = Record<string, unknown>;

function handlersOf(main: Exports): string[] {
  const entry = typeof main.default === "function" ? main.default.prototype : main.default;
  return events.filter((event) => typeof entry === "object" && entry !== null && event in entry);
}

/** The entrypoint that the node talks to. The node calls it before any request. */
export function control(main: Exports): ExportedHandler {
  if (Object.keys(main).length === 0) {
    throw new Error("The main module exports nothing. Add: export default { fetch(request) { … } }");
  }
  const handlers = handlersOf(main);
  return {
    fetch(_request, _env, ctx) {
      countWaitUntil(Object.getPrototypeOf(ctx));
      return report(handlers);
    },
  };
}
