// The entrypoint for every invocation that has a context. The node's envelope
// says which of the Worker's own entrypoints it is for.

import environment from "cloudflare-internal:env";
import entrypoints from "cloudflare-internal:workers";
import { carry } from "./carry";
import { type Batch, queue, type Settlement, scheduled, tail } from "./events";
import { describe, hold, type Invocation, noteException, settle, within } from "./invocation";
import { fromHeader, type Members, NativeRequest, NativeResponse, parse, print, toHeader } from "./natives";
import { exposed } from "./objects";
import { follow, Receiver } from "./receiver";

interface Envelope {
  handle: string;
  traced?: boolean;
  /** An exception goes back to a Worker, not to a visitor. */
  called?: boolean;
  event?: string;
  entrypoint?: string;
  props?: unknown;
  /** An outbound Worker's parameters. */
  env?: object;
  detail?: { id: string; name?: string };
  path?: string[];
  read?: boolean;
}

function withHeader(response: Response, name: string, value: string): Response {
  const copy = new NativeResponse(response.body, response);
  copy.headers.set(name, value);
  return copy;
}

export function door(main: Members): unknown {
  return class extends entrypoints.WorkerEntrypoint<object> {
    #opened = false;

    /** Runs work as the envelope's invocation. The caller settles it. */
    async #run<T>(
      envelope: Envelope,
      invocation: Invocation,
      work: (receiver: () => Receiver) => T,
    ): Promise<Awaited<T>> {
      const env = envelope.env ? { ...this.env, ...envelope.env } : this.env;
      if (envelope.props !== undefined) Object.defineProperty(this.ctx, "props", { value: envelope.props });
      const run = () => work(() => new Receiver(main, envelope.entrypoint ?? "default", env, this.ctx));
      try {
        return await within(invocation, envelope.env ? () => environment.withEnv(env, run) : run);
      } catch (error) {
        noteException(invocation, error);
        throw error;
      }
    }

    override async fetch(incoming: Request): Promise<Response> {
      const envelope: Envelope = fromHeader(incoming.headers.get("Hearth-Envelope") ?? "");
      const invocation = begin(envelope);
      // A Worker that signs the headers that it passes on must not see this one.
      const request = new NativeRequest(incoming);
      request.headers.delete("Hearth-Envelope");
      let response: Response;
      try {
        response = await this.#run(envelope, invocation, (receiver) => answer(receiver, envelope, request));
      } catch (error) {
        if (!envelope.called) {
          end(invocation);
          throw error;
        }
        const { name, message } = describe(error);
        const thrown = toHeader({ name, message });
        response = new NativeResponse(null, { status: 500, headers: { "Hearth-Throw": thrown } });
      }
      // The response may reach the node before a note does.
      return end(invocation) ? withHeader(response, "Hearth-Held", "1") : response;
    }

    /** The node rewrites the path of an RPC call as "open" and the envelope. */
    get open(): object {
      if (this.#opened) throw new TypeError("A session has one call.");
      this.#opened = true;
      const call = async (envelope: Envelope, args?: unknown[]) => {
        const invocation = begin(envelope);
        try {
          if (envelope.event === "queue" || envelope.event === "scheduled") {
            const settled: Settlement[] = [];
            // The exception is the Worker's own affair, and is in its trace.
            await this.#run(envelope, invocation, (receiver) =>
              trigger(receiver(), envelope, invocation, args?.[0], settled),
            ).catch((error) => print(`Uncaught in ${envelope.event}():`, error));
            return settled;
          }
          const path = envelope.path ?? [];
          const result = await this.#run(envelope, invocation, (receiver) =>
            envelope.event === "exposed" ? follow(find(envelope), false, path, args) : receiver().call(path, args),
          );
          return carry(invocation, result);
        } finally {
          end(invocation);
        }
      };
      return new Proxy(
        {},
        {
          getOwnPropertyDescriptor: () => ({ configurable: true }),
          get(_, text) {
            const envelope: Envelope = parse(String(text));
            return envelope.read ? call(envelope) : (...args: unknown[]) => call(envelope, args);
          },
        },
      );
    }
  };
}

function begin({ handle, traced = false }: Envelope): Invocation {
  return { handle, traced, pending: 1, held: traced };
}

/** Reports whether the invocation outlives its handler. */
function end(invocation: Invocation): boolean {
  if (invocation.pending > 1) hold(invocation);
  settle(invocation);
  return invocation.held;
}

/** Returns a stub for the Durable Object or the Workflow that another Worker calls. */
function find({ entrypoint = "", detail }: Envelope): Fetcher {
  const found = exposed[entrypoint];
  if (!found) throw new Error("The class is moving to another Worker. Try again.");
  if (!detail) return found as Fetcher;
  const objects = found as DurableObjectNamespace;
  return objects.get(detail.name === undefined ? objects.idFromString(detail.id) : objects.idFromName(detail.name));
}

function trigger(
  receiver: Receiver,
  envelope: Envelope,
  invocation: Invocation,
  event: unknown,
  settled: Settlement[],
): Promise<void> {
  const work: Promise<unknown>[] = [];
  invocation.work = work;
  const finished = async () => {
    while (work.length > 0) await work.shift();
  };
  return envelope.event === "queue"
    ? queue(receiver, event as Batch, settled, finished)
    : scheduled(receiver, event as object, finished);
}

async function answer(receiver: () => Receiver, envelope: Envelope, request: Request): Promise<Response> {
  if (envelope.event === "tail") {
    await tail(receiver(), await request.json());
    return new NativeResponse(null, { status: 204 });
  }
  if (envelope.event === "exposed") return find(envelope).fetch(request);
  const response = await receiver().handle("fetch", request);
  if (response instanceof NativeResponse) return response;
  throw new TypeError("Incorrect type for Promise: the Promise did not resolve to 'Response'.");
}
