// A storage Worker: an entrypoint for each kind of storage. KV, D1 and rate limits run on engines that ship in workerd.

import { WorkerEntrypoint } from "cloudflare:workers";
import kv, { KVNamespace as Engine } from "kv.js";
import { RateLimit as Limiter } from "ratelimit.js";
import type { D1Database } from "./database";

export { D1, D1Database, DatabaseAdmin } from "./database";
export { Deserializer } from "./deliveries";
export { entrypoint as Queue, QueueShard } from "./queues";

interface Env {
  /** Only the storage Worker that has the class has its binding. */
  KV: DurableObjectNamespace<KVNamespace>;
  DATABASE: DurableObjectNamespace<D1Database>;
  BLOBS: Fetcher;
}

export class KVNamespace extends Engine {
  /** The bytes that are in use. */
  size(): number {
    return this.ctx.storage.sql.databaseSize;
  }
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

/** Opens a namespace or a database ahead of its first call, and answers with its size. */
export class Opener extends WorkerEntrypoint<Env, { namespace: string } | { database: string }> {
  override async fetch(): Promise<Response> {
    const { props } = this.ctx;
    const object =
      "namespace" in props ? this.env.KV.getByName(props.namespace) : this.env.DATABASE.getByName(props.database);
    return Response.json(await object.size());
  }
}

export class RateLimit extends Limiter {
  override async fetch(request: Request): Promise<Response> {
    return Response.json(this.limit((await request.json<unknown[]>())[0]));
  }
}
