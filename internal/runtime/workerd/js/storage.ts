// A storage Worker: an entrypoint for each engine that ships in workerd,
// and the way from its queues and schedules to the Workers that they trigger.

import { WorkerEntrypoint } from "cloudflare:workers";
import cron from "cron.js";
import kv, { type KVNamespace } from "kv.js";
import queues, { QueueShard as Shard } from "queues.js";
import { RateLimit as Limiter } from "ratelimit.js";
import type { Call } from "./bindings";
import type { Batch, Settlement } from "./events";

export { Schedule } from "cron.js";
export { KVNamespace } from "kv.js";
export { D1, D1Database, DatabaseAdmin } from "./database";

interface Env {
  KV: DurableObjectNamespace<KVNamespace>;
  /** Like the one above, only the storage Worker that has the class has its binding. */
  SCHEDULE?: DurableObjectNamespace;
  BLOBS: Fetcher;
  CONSUMERS: Record<string, unknown>;
  /** False in a deploy's check. */
  LIVE: boolean;
  CALL: Call;
}

// The engine is not told of the cluster, and so has no cache: callers' nodes do. They must know when a
// key expires, which the engine does not say. So that is taken from the rows that it reads.
export const KV: ExportedHandler<Env> = {
  async fetch(request, env, ctx) {
    if (request.method !== "GET") return kv.fetch(request, { SHARD: env.KV, BLOBS: env.BLOBS }, ctx);
    let expiration = 0;
    const watched = {
      idFromName: (name: string) => env.KV.idFromName(name),
      get(id: DurableObjectId) {
        const namespace = env.KV.get(id);
        return {
          list: (...page: unknown[]) => namespace.list(...page),
          async read(keys: string[]) {
            const found = await namespace.read(keys);
            expiration = found.rows[0]?.expiration ?? 0;
            return found;
          },
        };
      },
    };
    const response = await kv.fetch(request, { SHARD: watched, BLOBS: env.BLOBS }, ctx);
    response.headers.set("Cf-Kv-Expiration", String(expiration));
    return response;
  },
};

// The engine is not told of the cluster, and so keeps a queue in one shard until
// that is full. Only a shard that can be found can be told of a new consumer.
export const Queue: ExportedHandler<Env> = queues;

export class RateLimit extends Limiter {
  override async fetch(request: Request): Promise<Response> {
    return Response.json(this.limit((await request.json<unknown[]>())[0]));
  }
}

/** How the engine numbers a message's format. */
const formats = ["v8", "text", "json", "bytes"];

export class QueueShard extends Shard {
  /** Adds /peek, which shows the oldest messages and leaves them as they are. */
  override call(queue: string, path: string, ...rest: unknown[]): unknown {
    if (path !== "/peek") return super.call(queue, path, ...rest);
    const rows = this.ctx.storage.sql.exec<{ format: number; body: ArrayBuffer }>(
      "SELECT id, format, substr(body, 1, 2000) AS body, size, timestamp, attempts FROM messages ORDER BY seq LIMIT 100",
    );
    const messages = Array.from(rows, ({ format, body, ...row }) => ({
      ...row,
      format: formats[format],
      body: new TextDecoder().decode(body),
    }));
    return { status: 200, body: JSON.stringify(messages), instance: "local" };
  }
}

/** The batches of each queue that are with its consumer. */
const delivering = new Map<string, number>();

export class Trigger extends WorkerEntrypoint<Env, { binding: string; queue: string; concurrency: number }> {
  override async scheduled(controller: ScheduledController): Promise<void> {
    const { cron, scheduledTime } = controller;
    // Cloudflare does not run a tick again that threw. One that did not reach its Worker is retried.
    await this.env.CALL(this.ctx.props.binding, { cron, scheduledTime }, { cron, scheduledTime });
  }

  override async queue(batch: MessageBatch): Promise<void> {
    const { binding, queue, concurrency } = this.ctx.props;
    // A promise of another request's could not wake this one.
    while (concurrency > 0 && (delivering.get(binding) ?? 0) >= concurrency) await scheduler.wait(10);
    delivering.set(binding, (delivering.get(binding) ?? 0) + 1);
    try {
      const messages = batch.messages.map(({ id, timestamp, body, attempts }) => ({ id, timestamp, body, attempts }));
      const sent: Batch = { queue, messages, metadata: batch.metadata };
      const settled = (await this.env.CALL(binding, { queue, batchSize: messages.length }, sent)) as Settlement[];
      for (const [i, message] of batch.messages.entries()) {
        const settlement = settled[i] ?? {};
        if (settlement === "ack") message.ack();
        else message.retry(settlement);
      }
    } finally {
      delivering.set(binding, (delivering.get(binding) ?? 1) - 1);
    }
  }
}

async function arm(env: Env): Promise<void> {
  const nudge = (queue: string) => queues.fetch(new Request("http://queue/metrics"), env, { props: { queue } });
  await Promise.all([cron.scheduled(), ...Object.keys(env.CONSUMERS).map(nudge)]);
}

export default {
  // An object may still be with an instance of the version before, which knows other consumers and schedules.
  async onStart(env: Env): Promise<void> {
    for (let wait = 250; env.LIVE && env.SCHEDULE && wait < 10_000; wait *= 3) {
      await arm(env).catch((error) => wait > 5000 && console.error("arming queues and cron triggers:", error));
      await scheduler.wait(wait);
    }
  },
};
