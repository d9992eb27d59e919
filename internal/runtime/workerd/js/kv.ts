// KV: workerd's engine, with what the nodes' caches and the API need of it.

import { WorkerEntrypoint } from "cloudflare:workers";
import kv, { KVNamespace as Engine, type Write } from "kv.js";

interface Env {
  KV: DurableObjectNamespace<KVNamespace>;
  BLOBS: Fetcher;
}

export class KVNamespace extends Engine {
  /** The bytes that are in use. */
  size(): number {
    return this.ctx.storage.sql.databaseSize;
  }

  // The engine's query reads on from `after` until it has `limit` keys, also before and past those that have
  // the prefix. So it is told where those begin, and how many there are. No byte of UTF-8 is as high as FF.
  override list(prefix: string, after: string, limit: number): object[] {
    const { start, count } = this.ctx.storage.sql
      .exec<{ start: string; count: number }>(
        `SELECT max(?2, coalesce((SELECT max(key) FROM entries WHERE key < ?1), '')) AS start, count(*) AS count
         FROM (SELECT 1 FROM entries WHERE key >= max(?1, ?2) AND key < ?1 || x'ff' AND key != ?2 LIMIT ?3)`,
        prefix,
        after,
        limit,
      )
      .one();
    return super.list(prefix, start, count);
  }

  /** Makes many changes in one commit. */
  change(writes: Write[], removedKeys: string[]): void {
    for (const write of writes) this.write(...write);
    for (const key of removedKeys) this.remove(key);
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
          list: (prefix: string, after: string, limit: number) => namespace.list(prefix, after, limit),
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

/** A PUT or a DELETE of one key, whose value the engine keeps in its table. That is in base64. */
interface Change {
  target: string;
  metadata?: string;
  value?: string;
}

/** The node's way to many keys at once. POST reads a list of keys, and PUT and DELETE take a list of changes. */
export class KVBatch extends WorkerEntrypoint<Env, { namespace: string }> {
  override async fetch(request: Request): Promise<Response> {
    const namespace = this.env.KV.getByName(this.ctx.props.namespace);
    if (request.method === "POST") {
      const { rows } = await namespace.read(await request.json());
      // A large value is in a file, and is left out.
      return Response.json(
        rows.map((row) => row && { ...row, value: row.value && new Uint8Array(row.value).toBase64() }),
      );
    }
    // The engine checks each change as it would a request, and what it would then do is only noted.
    const writes: Write[] = [];
    const removedKeys: string[] = [];
    const noting = {
      read() {},
      write: (...write: Write) => writes.push(write),
      remove: (key: string) => removedKeys.push(key),
    };
    const env = { SHARD: { idFromName: String, get: () => noting } };
    for (const { target, metadata = null, value = "" } of await request.json<Change[]>()) {
      // A real Request would take longer than all the rest.
      const standIn = {
        method: request.method,
        url: `http://kv${target}`,
        headers: { get: () => metadata },
        arrayBuffer: () => Uint8Array.fromBase64(value).buffer,
      };
      const response = await kv.fetch(standIn as unknown as Request, env, this.ctx);
      if (!response.ok) return response;
    }
    await namespace.change(writes, removedKeys);
    return new Response(null);
  }
}
