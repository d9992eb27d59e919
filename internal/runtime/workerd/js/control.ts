// The entrypoint that answers the node's questions. The node calls it before any request.
import environment from "cloudflare-internal:env";
import entrypoints from "cloudflare-internal:workers";
import { backgroundWork, countWaitUntil } from "./invocation";
import { type Members, type Method, NativeResponse, print, repeatDot, stringify } from "./natives";
import { withinGroup } from "./objects";
import { own, routeExports } from "./own";

/** Hearth's own binding and entrypoints have names that begin with this. */
const ownPrefix = "__hearth";

const events = ["fetch", "scheduled", "queue", "email", "tail"];

function handlersOf(main: Members): string[] {
  const entry = typeof main.default === "function" ? main.default.prototype : main.default;
  return events.filter((event) => typeof entry === "object" && entry !== null && event in entry);
}

function checkExports(main: Members, classes: string[]): void {
  if (Object.keys(main).length === 0) {
    throw new Error("The main module exports nothing. Add: export default { fetch(request) { … } }");
  }
  for (const name of classes) {
    if (typeof main[name] !== "function") {
      throw new Error(
        `The main module does not export the class "${name}", which Durable Objects or a Workflow need. Export it, or add a migration that deletes or renames it.`,
      );
    }
  }
}

/** Takes Hearth's binding out of env, which top-level code can import unless a flag forbids that. */
export function hideOwnBinding(env = environment.getCurrentEnv()): void {
  if (env) Reflect.deleteProperty(env, ownPrefix);
}

/** Takes what the entry module adds out of ctx.exports. */
function hideOwnExports(exports: object, main: Members): void {
  for (const name of Object.keys(exports)) {
    if (!Object.hasOwn(main, name)) Reflect.deleteProperty(exports, name);
  }
}

/** Ends a host's top-level code. The second line is written only when the node lets the host join; see park.go. */
export function park(line: string, fillerSize: number): void {
  print(line);
  print(repeatDot(fillerSize));
}

const NativeArrayBuffer = ArrayBuffer;

/**
 * Makes V8 collect all that it can, as it does before it gives up on an allocation.
 * Its own gc() would be a global that Worker code could see.
 */
function collectGarbage(): void {
  try {
    new NativeArrayBuffer(2 ** 52);
  } catch {
    // No machine has that much.
  }
}

/** Fetches from an object that does not exist. The node makes that fail, in a way that workerd learns from. */
async function probe(name: string): Promise<Response> {
  await withinGroup(own.probed, own.probed.idFromName(name))
    .fetch("http://probe/")
    .catch(() => {});
  return new NativeResponse(null, { status: 204 });
}

/** An entry module cannot pass on the exports of a Python module without their names. Those of Durable Objects are known. */
function entrypointsOf(main: Members): string[] {
  const isObject = (name: string) => (main[name] as Method).prototype instanceof entrypoints.DurableObject;
  return Object.keys(main).filter((name) => name !== "default" && !isObject(name));
}

export function control(main: Members, classes: string[], isPython: boolean): ExportedHandler<Members> {
  checkExports(main, classes);
  const handlers = stringify(handlersOf(main));
  let first = true;
  return {
    fetch(request, env, ctx) {
      if (request.method === "PUT") return probe(request.url.slice(request.url.lastIndexOf("/") + 1));
      if (request.method === "DELETE") {
        collectGarbage();
        return new NativeResponse(null, { status: 204 });
      }
      if (first) {
        first = false;
        hideOwnBinding(env);
        const exports = (ctx.exports ?? {}) as Members;
        hideOwnExports(exports, main);
        routeExports(exports);
        // The class of ctx is no global, so this is the first chance to reach it.
        countWaitUntil(ctx);
        if (isPython)
          return new NativeResponse(`{"handlers":${handlers},"entrypoints":${stringify(entrypointsOf(main))}}`);
      }
      return new NativeResponse(`{"pending":${backgroundWork()},"handlers":${handlers}}`);
    },
  };
}
