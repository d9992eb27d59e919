// The Worker's bindings and settings.

import { permanent } from "./errors.ts";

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
  throw permanent(`${name} is ${JSON.stringify(env[name])}; use a number above 0`);
}

export function worldKey(env: Env): Uint8Array {
  if (!env.WORLD_KEY || !env.WORLD_TOKEN) {
    throw permanent("The secrets WORLD_KEY and WORLD_TOKEN are not set. Run: npx hearth-world install");
  }
  return new TextEncoder().encode(env.WORLD_KEY);
}
