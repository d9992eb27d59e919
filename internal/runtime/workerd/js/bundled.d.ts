// The engines that ship in workerd, as far as storage.ts uses them.

declare module "kv.js" {
  import { DurableObject } from "cloudflare:workers";
  export class KVNamespace extends DurableObject {
    read(keys: string[]): { rows: ({ expiration: number | null } | null)[] };
    list(...page: unknown[]): object[];
  }
  const engine: { fetch(request: Request, env: object, ctx: object): Promise<Response> };
  export default engine;
}

declare module "d1.js" {
  import { DurableObject, WorkerEntrypoint } from "cloudflare:workers";
  export class D1Database extends DurableObject {
    run(...queries: unknown[]): unknown;
    dump(...options: unknown[]): string[];
  }
  export default class extends WorkerEntrypoint<object> {}
}

declare module "queues.js" {
  import { DurableObject } from "cloudflare:workers";

  export { default } from "kv.js";
  export class QueueShard extends DurableObject {
    call(queue: string, path: string, ...rest: unknown[]): unknown;
  }
}

declare module "cron.js" {
  export { KVNamespace as Schedule } from "kv.js";

  const engine: { scheduled(): Promise<void> };
  export default engine;
}

declare module "ratelimit.js" {
  import { WorkerEntrypoint } from "cloudflare:workers";
  export class RateLimit extends WorkerEntrypoint {
    limit(options: unknown): unknown;
  }
}
