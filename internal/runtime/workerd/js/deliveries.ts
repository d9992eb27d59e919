// The way from a queue to the Worker that consumes it. Only workerd can read a message in the format
// "v8", and it does so only for a queue() handler. So each batch passes through one, here.

import { exports, WorkerEntrypoint } from "cloudflare:workers";
import type { Call } from "./bindings";
import type { Batch, Settlement } from "./events";
import { formats, type Row } from "./messages";

/** Cloudflare's limit for a consumer's invocation. */
const runLimit = 15 * 60_000;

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

/** What a Fetcher's queue() resolves with. */
interface Result {
  outcome: string;
  explicitAcks: string[];
  retryBatch: { retry: boolean };
  retryMessages: { msgId: string; delaySeconds?: number }[];
}

type Triggers = (options: { props: Delivery }) => {
  queue(name: string, messages: object[], metadata: object): Promise<Result>;
};

const decoder = new TextDecoder();

function bodyOf({ format, body }: Row): object {
  switch (formats[format]) {
    case "text":
      return { body: decoder.decode(body) };
    case "json":
      return { body: JSON.parse(decoder.decode(body)) };
    case "bytes":
      return { body };
    default:
      return { serializedBody: new Uint8Array(body) };
  }
}

/** Returns what becomes of each message, or "cut" if Hearth could not begin or finish the invocation. */
export async function deliver(delivery: Delivery, rows: Row[], metrics: Metrics): Promise<Settlement[] | "cut"> {
  const messages = rows.map((row, i) => ({
    // The handler's answer names messages by ID, and a dead letter that was sent twice has its ID twice.
    id: `${i} ${row.id}`,
    timestamp: new Date(row.timestamp),
    attempts: row.attempts + 1,
    ...bodyOf(row),
  }));
  const trigger = (exports as unknown as { Trigger: Triggers }).Trigger({ props: delivery });
  const result = await trigger.queue(delivery.queue, messages, { metrics });
  if (result.retryBatch.retry) return "cut";
  const acknowledged = new Set(result.explicitAcks);
  const delays = new Map(result.retryMessages.map(({ msgId, delaySeconds }) => [msgId, delaySeconds]));
  return messages.map(({ id }) => (acknowledged.has(id) ? "ack" : { delaySeconds: delays.get(id) }));
}

export class Trigger extends WorkerEntrypoint<{ CALL: Call }, Delivery> {
  override async queue(batch: MessageBatch): Promise<void> {
    const { id, queue, late } = this.ctx.props;
    const messages = batch.messages.map(({ id, timestamp, body, attempts }) => ({
      id: id.slice(id.indexOf(" ") + 1),
      timestamp,
      body,
      attempts,
    }));
    const sent: Batch = { queue, messages, metadata: batch.metadata };
    const call = this.env.CALL({ consumerOf: id, late, detail: { queue, batchSize: messages.length } }, sent);
    let settled: Settlement[] = [];
    try {
      settled = (await Promise.race([call, scheduler.wait(runLimit).then(() => [])])) as Settlement[];
    } catch (error) {
      // Otherwise the consumer went over a limit or cannot start, which is a failure of its own.
      if ((error as { retryable?: boolean }).retryable) return batch.retryAll();
    }
    for (const [i, message] of batch.messages.entries()) {
      const settlement = settled[i] ?? {};
      if (settlement === "ack") message.ack();
      else message.retry(settlement);
    }
  }
}
