// A storage Worker: an entrypoint for each kind of storage. KV and D1 run on engines that ship in workerd.

import { WorkerEntrypoint } from "cloudflare:workers";
import type { D1Database } from "./database";
import type { KVNamespace } from "./kv";

export { D1, D1Database, DatabaseAdmin } from "./database";
export { Deserializer } from "./deliveries";
export { KV, KVBatch, KVNamespace } from "./kv";
export { entrypoint as Queue, QueueShard } from "./queues";

interface Env {
  /** Only the storage Worker that has the class has its binding. */
  KV: DurableObjectNamespace<KVNamespace>;
  DATABASE: DurableObjectNamespace<D1Database>;
}

/** Opens a namespace or a database ahead of its first call, and answers with its size. */
export class Opener extends WorkerEntrypoint<Env, { namespace: string } | { database: string }> {
  override async fetch(): Promise<Response> {
    const { props } = this.ctx;
    const object =
      "namespace" in props ? this.env.KV.getByName(props.namespace) : this.env.DATABASE.getByName(props.database);
    return Response.json(await object.size());
  }
}
