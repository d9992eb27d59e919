// The way to each object, and to the bucket's folders.

import { Layout } from "../epochs.ts";
import { derive } from "../keys.ts";
import type { EpochStatus } from "../protocol.ts";
import { type Env, worldKey } from "./env.ts";
import type { IndexApi, LedgerApi, QueueApi, RegistryApi, RunnerApi, StoreApi } from "./interfaces.ts";

/** An object's methods, as a stub has them. */
type Stub<T> = {
  [K in keyof T]: T[K] extends (...args: infer A) => infer R ? (...args: A) => Promise<Awaited<R>> : never;
};

function stub<T>(namespace: DurableObjectNamespace, name: string, locationHint?: DurableObjectLocationHint) {
  return namespace.getByName(name, locationHint ? { locationHint } : undefined) as unknown as Stub<T>;
}

export const objects = {
  store: (env: Env, name: string) => stub<StoreApi>(env.STORES, name, env.LOCATION_HINT),
  queue: (env: Env, name: string) => stub<QueueApi>(env.QUEUES, name, env.LOCATION_HINT),
  index: (env: Env, name: string) => stub<IndexApi>(env.INDEXES, name, env.LOCATION_HINT),
  registry: (env: Env, name: string) => stub<RegistryApi>(env.REGISTRIES, name, env.LOCATION_HINT),
  /** It has no hint: it starts where its store first calls it. */
  runner: (env: Env, name: string) => stub<RunnerApi>(env.RUNNERS, name),
};

let accepted: (EpochStatus & { layout: Layout }) | undefined;

/** Settings change only with a deploy, so an isolate asks once. */
export async function inForce(env: Env) {
  if (!accepted) {
    const fingerprint = Buffer.from(await derive(worldKey(env), "fingerprint")).toString("hex");
    const answer = await stub<LedgerApi>(env.LEDGER, "ledger", env.LOCATION_HINT).accept(env.SHARD_EPOCHS, fingerprint);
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
