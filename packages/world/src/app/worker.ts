// The World for an app that is a Worker. The bundle that `hearth-world build` makes begins with this.

import { env, waitUntil } from "cloudflare:workers";
import { AsyncLocalStorage } from "node:async_hooks";
import { resumeWebhook } from "workflow/api";
import { HookNotFoundError } from "workflow/errors";
import { setWorld } from "workflow/runtime";
import type { Lanes } from "../client/connection.ts";
import { assemble } from "../client/world.ts";
import { flowPath, versionPattern } from "../protocol.ts";

const webhookPath = "/.well-known/workflow/v1/webhook/";
const request = new AsyncLocalStorage<Lanes>();

/** A Worker cannot run code that it makes, and the SDK's default engine does. */
process.env.WORKFLOW_VM = "quickjs";
process.env.WORKFLOW_SNAPSHOT_THRESHOLD ??= "100";

// Nor can it compile WebAssembly. The bundle has QuickJS as modules, where the SDK expects bytes.
Object.assign(WebAssembly, {
  compile: (
    (compile) => async (source: unknown) =>
      source instanceof WebAssembly.Module ? source : compile(source)
  )(Reflect.get(WebAssembly, "compile")),
});

async function send(method: string, path: string, body?: Uint8Array) {
  const world = (env as { WORKFLOW_WORLD?: Fetcher }).WORKFLOW_WORLD;
  if (!world)
    return { status: 400, body: new TextEncoder().encode("The Worker needs the service binding WORKFLOW_WORLD") };
  const response = await world.fetch(`https://world${path}`, { method, body });
  return { status: response.status, body: await response.bytes() };
}

async function webhook(incoming: Request, token: string): Promise<Response> {
  try {
    return await resumeWebhook(decodeURIComponent(token), incoming);
  } catch (error) {
    if (HookNotFoundError.is(error) || error instanceof URIError) return new Response(null, { status: 404 });
    throw error;
  }
}

/** Adds the SDK's routes to an app's handlers. version is this build's name in the namespace of versions. */
export function withWorkflows(
  app: ExportedHandler | undefined,
  flow: (request: Request) => Promise<Response>,
  version: string,
): ExportedHandler {
  if (typeof app === "function") throw new Error("The default export must be an object, such as { fetch }");
  const encrypt = process.env.WORKFLOW_HEARTH_ENCRYPT !== "0";
  setWorld(
    assemble({
      send,
      lanes: () => request.getStore() ?? new Map(),
      deployment: () => version,
      latest: (connection) => connection.ask("latest", versionPattern.exec(version)?.[1]),
      immutable: true,
      encrypt,
      keep: waitUntil,
    }),
  );
  const fetch: ExportedHandlerFetchHandler = (incoming, bindings, ctx) =>
    request.run(new Map(), () => {
      const path = new URL(incoming.url).pathname;
      if (path === flowPath) return flow(incoming);
      if (path.startsWith(webhookPath)) return webhook(incoming, path.slice(webhookPath.length));
      return app?.fetch?.(incoming, bindings, ctx) ?? new Response(null, { status: 404 });
    });
  return { ...app, fetch };
}
