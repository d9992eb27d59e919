// The shim is an entrypoint that Hearth adds to every Worker. workerd cannot tell the node which
// request a call was made for, so the shim runs the Worker's own entrypoint inside an async
// context that knows. The node's description of the invocation says which entrypoint that is.

import environment from "cloudflare-internal:env";
import entrypoints from "cloudflare-internal:workers";
import { pack, unpack } from "./carry";
import { type Batch, type Finished, queue, type Settlement, scheduled, tail } from "./events";
import { callHosted, fetchHosted, type Hosted } from "./hosting";
import {
  announceBackground,
  describe,
  type Invocation,
  logUncaught,
  reportException,
  settle,
  within,
} from "./invocation";
import { fromHeader, type Members, NativeRequest, NativeResponse, parse, toHeader, withHeader } from "./natives";
import { Receiver } from "./receiver";
import { markSocket } from "./websockets";

interface Description extends Hosted {
  handle: string;
  traced?: boolean;
  record?: string;
  /** An exception goes back to a Worker, not to a visitor. */
  called?: boolean;
  event?: string;
  props?: unknown;
  /** An outbound Worker's parameters. */
  env?: object;
  detail?: { cron?: string; queue?: string };
  path?: string[];
  read?: boolean;
}

/** An object's exception has fields that tell its caller what to do, such as retryable. */
function simpleFields(error: unknown): object {
  const isSimple = (value: unknown) =>
    typeof value === "boolean" || typeof value === "number" || (typeof value === "string" && value.length <= 256);
  const fields = Object.entries(Object(error)).filter(([name, value]) => name !== "stack" && isSimple(value));
  return Object.fromEntries(fields.slice(0, 32));
}

export function shim(main: Members): unknown {
  return class extends entrypoints.WorkerEntrypoint<object> {
    #opened = false;

    /** Runs work as the description's invocation. The caller settles it. */
    async #run<T>(
      description: Description,
      invocation: Invocation,
      work: (receiver: () => Receiver) => T,
    ): Promise<Awaited<T>> {
      const env = description.env ? { ...this.env, ...description.env } : this.env;
      if (description.props !== undefined) Object.defineProperty(this.ctx, "props", { value: description.props });
      const run = () => work(() => new Receiver(main, description.entrypoint ?? "default", env, this.ctx));
      try {
        return await within(invocation, description.env ? () => environment.withEnv(env, run) : run);
      } catch (error) {
        reportException(invocation, error);
        throw error;
      }
    }

    /** Runs an event that ends with its waitUntil work, and reports whether it succeeded. An exception is only logged. */
    async #trigger(
      description: Description,
      invocation: Invocation,
      event: (receiver: Receiver, finished: Finished) => Promise<void>,
    ): Promise<boolean> {
      const work: Promise<unknown>[] = [];
      const logged: unknown[] = [];
      invocation.work = work;
      invocation.logged = logged;
      const finished = async () => {
        while (work.length > 0) await work.shift();
      };
      try {
        await this.#run(description, invocation, (receiver) => event(receiver(), finished));
        return true;
      } catch (error) {
        if (!logged.includes(error)) logThrown(error, { ...description, called: false });
        return false;
      }
    }

    async #tick(description: Description, invocation: Invocation): Promise<Response> {
      const succeeded = await this.#trigger(description, invocation, (receiver, finished) =>
        scheduled(receiver, description.detail ?? {}, finished),
      );
      return new NativeResponse(null, { status: 204, headers: succeeded ? {} : { "Hearth-Throw": toHeader({}) } });
    }

    override async fetch(incoming: Request): Promise<Response> {
      const description: Description = fromHeader(incoming.headers.get("Hearth-Envelope") ?? "");
      const invocation = begin(description);
      // A Worker that signs the headers that it passes on must not see this one.
      const request = new NativeRequest(incoming);
      request.headers.delete("Hearth-Envelope");
      let response: Response;
      try {
        response = await (description.event === "scheduled"
          ? this.#tick(description, invocation)
          : this.#run(description, invocation, (receiver) => answer(receiver, description, request)));
      } catch (error) {
        logThrown(error, description, request);
        if (!description.called) {
          end(invocation);
          throw error;
        }
        const { name, message } = describe(error);
        const thrown = toHeader({ ...(description.object && simpleFields(error)), name, message });
        response = new NativeResponse(null, { status: 500, headers: { "Hearth-Throw": thrown } });
      }
      // The response may reach the node before a control line does.
      return end(invocation) ? withHeader(response, "Hearth-Background", "1") : response;
    }

    /** The node rewrites the path of an RPC call as "open" and the description. */
    get open(): object {
      if (this.#opened) throw new TypeError("A session has one call.");
      this.#opened = true;
      const call = async (description: Description, args?: unknown[]) => {
        const invocation = begin(description);
        try {
          if (description.event === "queue") {
            const settled: Settlement[] = [];
            await this.#trigger(description, invocation, (receiver, finished) =>
              queue(receiver, args?.[0] as Batch, settled, finished),
            );
            return settled;
          }
          const path = description.path ?? [];
          return await this.#run(description, invocation, (receiver) =>
            description.event === "hosted"
              ? callHosted(description, path, args)
              : pack(receiver().call(path, unpack(args) as unknown[] | undefined)),
          );
        } catch (error) {
          logThrown(error, description);
          throw error;
        } finally {
          end(invocation);
        }
      };
      return new Proxy(
        {},
        {
          getOwnPropertyDescriptor: () => ({ configurable: true }),
          get(_, text) {
            const description: Description = parse(String(text));
            return description.read ? call(description) : (...args: unknown[]) => call(description, args);
          },
        },
      );
    }
  };
}

function begin({ handle, record, traced = false }: Description): Invocation {
  return { handle, record, traced, pending: 1, background: traced };
}

function logThrown(error: unknown, { event, path, detail, record, called }: Description, request?: Request): void {
  // An object tells of its own.
  if (event === "hosted") return;
  const handler = event ?? (request ? "fetch" : "rpc");
  logUncaught(error, { handler, detail: detail?.cron ?? detail?.queue ?? path?.join("."), request, record, called });
}

/** Reports whether the invocation outlives its handler. */
function end(invocation: Invocation): boolean {
  if (invocation.pending > 1) announceBackground(invocation);
  settle(invocation);
  return invocation.background;
}

async function answer(receiver: () => Receiver, description: Description, request: Request): Promise<Response> {
  if (description.event === "tail") {
    await tail(receiver(), await request.json());
    return new NativeResponse(null, { status: 204 });
  }
  if (description.event === "hosted") return fetchHosted(description, request);
  const response = await receiver().handle("fetch", request);
  if (response instanceof NativeResponse) return markSocket(response);
  throw new TypeError("Incorrect type for Promise: the Promise did not resolve to 'Response'.");
}
