// The way from a queue to the Worker that consumes it.

import { env, exports, WorkerEntrypoint } from "cloudflare:workers";
import type { Call } from "./bindings";
import type { Batch, Settlement } from "./events";
import { formats, type Row } from "./messages";

/** Cloudflare's limit for a consumer's invocation. */
const runLimit = 15 * 60_000;
/** How the node's error begins if none of the consumer's code has run. See bindings/consumers.go. */
const notBegun = "The batch was not begun";

export interface Metrics {
  backlogCount: number;
  backlogBytes: number;
  oldestMessageTimestamp: number;
}

export interface Delivery {
  /** The queue's ID and name. */
  id: string;
  queue: string;
  /** How long ago the batch fell due, in milliseconds. */
  late: number;
}

/** Where Deserializer leaves each batch's bodies, by the name that it was given for a queue's. */
const deserialized = new Map<string, unknown[]>();

/** Only workerd can read the format "v8", and it does so only for a queue() handler. */
export class Deserializer extends WorkerEntrypoint {
  override async queue({ queue, messages }: MessageBatch): Promise<void> {
    deserialized.set(
      queue,
      messages.map(({ body }) => body),
    );
  }
}

async function deserialize(rows: Row[]): Promise<unknown[]> {
  if (rows.length === 0) return [];
  const name = crypto.randomUUID();
  const messages = rows.map(({ id, body }) => ({
    id,
    timestamp: new Date(),
    attempts: 1,
    serializedBody: new Uint8Array(body),
  }));
  const handler = (exports as unknown as { Deserializer: { queue(...batch: unknown[]): Promise<unknown> } })
    .Deserializer;
  await handler.queue(name, messages);
  const bodies = deserialized.get(name);
  deserialized.delete(name);
  if (!bodies) throw new Error("A message in the format v8 is damaged.");
  return bodies;
}

const decoder = new TextDecoder();

async function messagesOf(rows: Row[]): Promise<Batch["messages"]> {
  const inV8 = await deserialize(rows.filter(({ format }) => formats[format] === "v8"));
  const read = {
    v8: () => inV8.shift(),
    text: (body: ArrayBuffer) => decoder.decode(body),
    json: (body: ArrayBuffer) => JSON.parse(decoder.decode(body)),
    bytes: (body: ArrayBuffer) => body,
  };
  return rows.map(({ id, timestamp, attempts, format, body }) => ({
    id,
    timestamp: new Date(timestamp),
    attempts: attempts + 1,
    body: read[formats[format]](body),
  }));
}

/**
 * Returns what becomes of each message, and nothing for those that have failed. "refused" means that
 * the invocation could not begin, and "cut" that it ended with its process, for no limit of its own.
 */
export async function deliver(
  { id, queue, late }: Delivery,
  rows: Row[],
  metrics: Metrics,
): Promise<Settlement[] | "refused" | "cut"> {
  const batch: Batch = { queue, messages: await messagesOf(rows), metadata: { metrics } };
  const destination = { consumerOf: id, late, detail: { queue, batchSize: rows.length } };
  const call = (env as { CALL: Call }).CALL(destination, batch) as Promise<Settlement[]> & Partial<Disposable>;
  const overdue = Promise.withResolvers<Settlement[]>();
  const timer = setTimeout(overdue.resolve, runLimit, []);
  try {
    return await Promise.race([call, overdue.promise]);
  } catch (error) {
    const { message, retryable } = error as Error & { retryable?: boolean };
    if (message.startsWith(notBegun)) return "refused";
    return retryable ? "cut" : [];
  } finally {
    clearTimeout(timer);
    call[Symbol.dispose]?.();
  }
}
