// The engines that ship in workerd, as far as Hearth uses them.

declare module "kv.js" {
  import { DurableObject } from "cloudflare:workers";
  export type Write = [key: string, ...columns: unknown[]];
  export class KVNamespace extends DurableObject {
    read(keys: string[]): { rows: ({ value: ArrayBuffer | null; expiration: number | null } | null)[] };
    write(...write: Write): number;
    remove(key: string): number;
    list(prefix: string, after: string, limit: number): object[];
  }
  const engine: { fetch(request: Request, env: object, ctx: object): Promise<Response> };
  export default engine;
}

declare module "d1.js" {
  import { DurableObject, WorkerEntrypoint } from "cloudflare:workers";
  export class D1Database extends DurableObject {
    run(...queries: unknown[]): { results: { meta: { rows_read: number; rows_written: number } }[] };
    dump(...options: unknown[]): string[];
  }
  export default class<Props> extends WorkerEntrypoint<object, Props> {
    fetch(request: Request): Promise<Response>;
  }
}

declare module "workflows.js" {
  import { DurableObject, WorkerEntrypoint } from "cloudflare:workers";
  export class Engine extends DurableObject<object> {
    alarm(): Promise<void>;
  }
  export class WorkflowBinding extends WorkerEntrypoint {}
}
