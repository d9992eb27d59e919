// The Worker's bindings and settings, and the way to each object.

import { type Epoch, Layout } from "../epochs.ts";
import { derive } from "../keys.ts";
import type { Ledger } from "./ledger.ts";
import type { IndexShard } from "./listing.ts";
import type { QueueShard } from "./queue.ts";
import type { HookRegistry } from "./registry.ts";
import type { Runner } from "./runner.ts";
import type { RunStore } from "./store.ts";

export interface Env {
  STORES: DurableObjectNamespace;
  QUEUES: DurableObjectNamespace;
  RUNNERS: DurableObjectNamespace;
  INDEXES: DurableObjectNamespace;
  REGISTRIES: DurableObjectNamespace;
  LEDGER: DurableObjectNamespace;
  BLOBS: R2Bucket;
  VERSIONS: DispatchNamespace;
  WORLD_TOKEN?: string;
  WORLD_KEY?: string;
  SHARD_EPOCHS?: unknown;
  LOCATION_HINT?: DurableObjectLocationHint;
  RETENTION_DAYS?: string;
  STEP_CONCURRENCY?: string;
  MAX_ATTEMPTS?: string;
}

const defaults = { RETENTION_DAYS: 30, STEP_CONCURRENCY: 1000, MAX_ATTEMPTS: 60 };

export function setting(env: Env, name: keyof typeof defaults): number {
  const value = Number(env[name] || defaults[name]);
  if (value > 0 && Number.isFinite(value)) return value;
  throw new Error(`${name} is ${JSON.stringify(env[name])}; use a number above 0`);
}

export function worldKey(env: Env): Uint8Array {
  if (!env.WORLD_KEY || !env.WORLD_TOKEN) {
    throw new Error("The secrets WORLD_KEY and WORLD_TOKEN are not set. Run: npx hearth-world install");
  }
  return new TextEncoder().encode(env.WORLD_KEY);
}

/** An object's methods, as a stub has them. */
type Stub<T> = {
  [K in keyof T]: T[K] extends (...args: infer A) => infer R ? (...args: A) => Promise<Awaited<R>> : never;
};

function stub<T>(namespace: DurableObjectNamespace, name: string, locationHint?: DurableObjectLocationHint) {
  return namespace.getByName(name, locationHint ? { locationHint } : undefined) as unknown as Stub<T>;
}

export const objects = {
  store: (env: Env, name: string) => stub<RunStore>(env.STORES, name, env.LOCATION_HINT),
  queue: (env: Env, name: string) => stub<QueueShard>(env.QUEUES, name, env.LOCATION_HINT),
  index: (env: Env, name: string) => stub<IndexShard>(env.INDEXES, name, env.LOCATION_HINT),
  registry: (env: Env, name: string) => stub<HookRegistry>(env.REGISTRIES, name, env.LOCATION_HINT),
  /** It has no hint: it starts where its store first calls it. */
  runner: (env: Env, name: string) => stub<Runner>(env.RUNNERS, name),
};

export interface Accepted {
  epochs: Epoch[];
  /** Why SHARD_EPOCHS is not what is in force. */
  refusal?: string;
}

let accepted: (Accepted & { layout: Layout }) | undefined;

/** Settings change only with a deploy, so an isolate asks once. */
export async function inForce(env: Env) {
  if (!accepted) {
    const fingerprint = Buffer.from(await derive(worldKey(env), "fingerprint")).toString("hex");
    const answer = await stub<Ledger>(env.LEDGER, "ledger", env.LOCATION_HINT).accept(env.SHARD_EPOCHS, fingerprint);
    if (answer.refusal && !accepted) console.error(answer.refusal);
    accepted = { ...answer, layout: new Layout(answer.epochs) };
  }
  return accepted;
}

export const layoutOf = async (env: Env) => (await inForce(env)).layout;

/** Calls many objects, a few at a time. */
export async function each<T, R>(items: T[], call: (item: T) => Promise<R>): Promise<R[]> {
  const results: R[] = [];
  let next = 0;
  const work = async () => {
    for (let i = next++; i < items.length; i = next++) results[i] = await call(items[i]);
  };
  await Promise.all(Array.from({ length: Math.min(16, items.length) }, work));
  return results;
}

export const runFolder = (runId: string) => `runs/${runId}/`;
export const deadFolder = "dead/";

export async function deleteFolder(bucket: R2Bucket, prefix: string): Promise<void> {
  for (let more = true; more; ) {
    const page = await bucket.list({ prefix });
    if (page.objects.length > 0) await bucket.delete(page.objects.map((object) => object.key));
    more = page.truncated;
  }
}
