// What the storage Worker exports for queues: an entrypoint that takes the calls of producers and of
// the API, and the class of the objects that have the messages.

import { DurableObject } from "cloudflare:workers";
import type { Metrics } from "./deliveries";
import type { Settlement } from "./events";
import { bytesOf, formats, type Letter, Messages, type Rules } from "./messages";
import { type Others, type Place, Queue, type Receipt, type Settings } from "./queue";
import { engineKey, engineShardName, type Operation, type Performed, perform } from "./shards";

interface Env {
  SHARD: DurableObjectNamespace;
}

type Question =
  "configure" | "send" | "metrics" | "lateness" | "peek" | "body" | "purge" | "pull" | "acknowledge" | "alarm";

/** Calls a method of the queue that has this log. */
function ask<M extends Question>(env: Env, log: string, method: M, ...args: Parameters<Queue[M]>) {
  const first = env.SHARD.getByName(engineShardName(log)) as unknown as QueueShard;
  return first.ask(method, args) as Promise<Awaited<ReturnType<Queue[M]>>>;
}

/** An empty shard that takes more than this gives the space back. */
const maxEmptySize = 2 ** 20;

/** Each object is either the first shard of a queue, which runs that queue, or one of its further shards. */
export class QueueShard extends DurableObject<Env> {
  #messages = new Messages(this.ctx.storage.sql);
  #queue?: Promise<Queue>;

  async ask(method: Question, args: unknown[]): Promise<unknown> {
    const others: Others = {
      store: (name) => this.env.SHARD.getByName(name) as unknown as QueueShard,
      send: (log, letters) => ask(this.env, log, "send", letters),
    };
    this.#queue ??= Queue.open(this.ctx, this.#messages, others).catch((error) => {
      this.#queue = undefined;
      throw error;
    });
    const queue = await this.#queue;
    return Reflect.apply(queue[method], queue, args);
  }

  async perform(rules: Rules, operation: Operation, args: unknown[]): Promise<Performed> {
    const performed = perform(this.#messages, rules, operation, args);
    if (performed.summary.count === 0 && this.ctx.storage.sql.databaseSize > maxEmptySize) {
      await this.ctx.blockConcurrencyWhile(async () => {
        await this.ctx.storage.deleteAll();
        this.#messages = new Messages(this.ctx.storage.sql);
      });
    }
    return performed;
  }

  override async alarm(): Promise<void> {
    // workerd's engine gave further shards alarms too. Such a shard may be all that remembers its queue.
    const log = this.ctx.storage.kv.get<string>(engineKey);
    const isFurther = log !== undefined && !this.ctx.id.equals(this.env.SHARD.idFromName(engineShardName(log)));
    await (isFurther ? ask(this.env, log, "alarm") : this.ask("alarm", []));
  }
}

// Cloudflare's limits.
const maxMessageBytes = 128_000;
const maxBatchBytes = 256_000;
const maxBatchCount = 100;
const maxDelay = 24 * 60 * 60;

class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

function letterOf(formatName: string, body: ArrayBuffer, delay: number): Letter {
  const format = (formats as readonly string[]).indexOf(formatName);
  if (format < 0) throw new Refusal(400, `A message's content type is one of ${formats.join(", ")}.`);
  if (body.byteLength > maxMessageBytes) {
    throw new Refusal(413, `Payload Too Large: a message has ${body.byteLength} bytes, of at most ${maxMessageBytes}.`);
  }
  if (!(delay >= 0 && delay <= maxDelay)) throw new Refusal(400, `delaySeconds must be from 0 to ${maxDelay}.`);
  return { format, body, delayMs: delay * 1000 };
}

const delayOf = (request: Request): number => Number(request.headers.get("X-Msg-Delay-Secs") ?? 0);

async function readBatch(request: Request): Promise<Letter[]> {
  const { messages } = await request.json<{ messages: { body: string; contentType?: string; delaySecs?: number }[] }>();
  if (messages.length > maxBatchCount) {
    throw new Refusal(413, `Payload Too Large: a batch has ${messages.length} messages, of at most ${maxBatchCount}.`);
  }
  const letters = messages.map(({ body, contentType = "v8", delaySecs = delayOf(request) }) =>
    letterOf(contentType, Uint8Array.fromBase64(body).buffer, delaySecs),
  );
  if (bytesOf(letters) > maxBatchBytes) {
    throw new Refusal(413, `Payload Too Large: a batch has ${bytesOf(letters)} bytes, of at most ${maxBatchBytes}.`);
  }
  return letters;
}

async function send(env: Env, log: string, letters: Letter[]): Promise<{ metadata: { metrics: Metrics } }> {
  const metrics = await ask(env, log, "send", letters);
  if (!metrics) throw new Refusal(429, "Storage Limit Exceeded: the queue holds 25 GB. Consume or purge it.");
  return { metadata: { metrics } };
}

const decoder = new TextDecoder();

/** Answers in the form of Cloudflare's API. */
async function pull(env: Env, log: string, count: number, timeoutMs: number): Promise<object[]> {
  const rows = await ask(env, log, "pull", count, timeoutMs);
  return rows.map(({ id, format, body, timestamp, attempts, receipt }) => ({
    id,
    body: formats[format] === "text" ? decoder.decode(body) : new Uint8Array(body).toBase64(),
    timestamp_ms: Math.floor(timestamp),
    attempts: attempts + 1,
    metadata: { "CF-Content-Type": formats[format] },
    receipt,
  }));
}

const peekedInAPage = 100;

const textOf = ({ seq, shard }: Place): string => `${seq}:${shard}`;

function placeOf(text: string | null): Place {
  const [, seq, shard] = /^(\d{1,15}):(.*)$/.exec(text || "0:") ?? [];
  if (!seq) throw new Refusal(400, "That is no place in a queue. Begin again at its first page.");
  return { seq: Number(seq), shard };
}

async function peek(env: Env, log: string, after: Place): Promise<object> {
  const found = await ask(env, log, "peek", after, peekedInAPage + 1);
  const messages = found.slice(0, peekedInAPage).map(({ shard, seq, format, body, ...row }) => ({
    ...row,
    place: textOf({ shard, seq }),
    format: formats[format],
    body: new Uint8Array(body).toBase64(),
  }));
  return { messages, cursor: found.length > peekedInAPage ? messages.at(-1)?.place : undefined };
}

async function bodyOf(env: Env, log: string, place: Place, id: string): Promise<string> {
  const body = await ask(env, log, "body", place, id);
  if (!body) throw new Refusal(404, "The message is no longer in the queue.");
  return new Uint8Array(body).toBase64();
}

/** workerd's binding calls the first three paths, and package queues the others. */
async function answer(request: Request, env: Env, log: string): Promise<unknown> {
  const url = new URL(request.url);
  switch (url.pathname) {
    case "/message": {
      const format = request.headers.get("X-Msg-Fmt") ?? "v8";
      return send(env, log, [letterOf(format, await request.arrayBuffer(), delayOf(request))]);
    }
    case "/batch":
      return send(env, log, await readBatch(request));
    case "/metrics":
      return ask(env, log, "metrics");
    case "/configure":
      return ask(env, log, "configure", await request.json<Settings>());
    case "/lateness":
      return ask(env, log, "lateness");
    case "/peek":
      return peek(env, log, placeOf(url.searchParams.get("after")));
    case "/body":
      return bodyOf(env, log, placeOf(url.searchParams.get("place")), url.searchParams.get("id") ?? "");
    case "/purge":
      return ask(env, log, "purge");
    case "/pull": {
      const { count, timeoutMs } = await request.json<{ count: number; timeoutMs: number }>();
      return { messages: await pull(env, log, count, timeoutMs), metrics: await ask(env, log, "metrics") };
    }
    case "/acknowledge":
      return ask(env, log, "acknowledge", await request.json<[Receipt, Settlement][]>());
    default:
      throw new Refusal(404, "A queue has no such method.");
  }
}

export const entrypoint: ExportedHandler<Env> = {
  async fetch(request, env, ctx) {
    try {
      return Response.json((await answer(request, env, (ctx.props as { queue: string }).queue)) ?? null);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      // Which of the two the binding throws depends on the producer's compatibility date.
      const headers = { "CF-Queues-Error-Cause": error.message };
      return new Response(null, { status: error.status, statusText: error.message, headers });
    }
  },
};
