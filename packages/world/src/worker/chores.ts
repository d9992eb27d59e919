// What a store does off the path of any call: tell the index and the registries, and delete old runs.

import { type Env, setting } from "./env.ts";
import type { Listing } from "./interfaces.ts";
import { deleteFolder, each, layoutOf, objects, runFolder } from "./objects.ts";
import { Run } from "./run.ts";
import type { Sql } from "./shard.ts";

const atOnce = 200;

export const hasUnlisted = (sql: Sql) => sql.one("SELECT 1 FROM runs WHERE listed = 0 LIMIT 1") !== undefined;

async function release(env: Env, run: string, hooks: [id: string, token: string][]): Promise<void> {
  const layout = await layoutOf(env);
  await each(hooks, ([hook, token]) => objects.registry(env, layout.registry(token)).release(token, run, hook));
}

async function tellIndex(env: Env, listings: Listing[]): Promise<void> {
  await objects.index(env, (await layoutOf(env)).index(listings[0].id)).update(listings);
}

/** A run that is added to changed meanwhile stays unlisted. */
export async function list(sql: Sql, env: Env, changed: Set<string>): Promise<void> {
  changed.clear();
  const runs = sql
    .all<{ run: string }>("SELECT run FROM runs WHERE listed = 0 LIMIT ?", atOnce)
    .map((row) => new Run(sql, row.run));
  if (runs.length === 0) return;
  const released = runs.map((run) => run.all("release"));
  await tellIndex(
    env,
    runs.map((run) => ({ id: run.id, fields: run.need().fields, hooks: run.all("hook").map(([id]) => id) })),
  );
  for (const [i, run] of runs.entries()) {
    await release(env, run.id, released[i]);
    if (run.need().notes.purged) await deleteFolder(env.BLOBS, runFolder(run.id));
  }
  for (const [i, run] of runs.entries()) {
    for (const [hook] of released[i]) run.delete("release", hook);
    if (!changed.has(run.id)) sql.run("UPDATE runs SET listed = 1 WHERE run = ?", run.id);
  }
}

const retentionMs = (env: Env) => setting(env, "RETENTION_DAYS") * 86_400_000;

export function nextExpiry(sql: Sql, env: Env): number {
  return (
    (sql.one<{ finished: number }>("SELECT finished FROM runs WHERE finished IS NOT NULL ORDER BY finished LIMIT 1")
      ?.finished ?? Infinity) + retentionMs(env)
  );
}

/** The rows go last, so that what fails is tried again. */
export async function expire(sql: Sql, env: Env): Promise<void> {
  const ids = sql
    .all<{ run: string }>("SELECT run FROM runs WHERE finished <= ? LIMIT ?", Date.now() - retentionMs(env), atOnce)
    .map((row) => row.run);
  if (ids.length === 0) return;
  await each(ids, async (id) => {
    const run = new Run(sql, id);
    const kept = run.all("hook").map(([hook, { fields }]): [string, string] => [hook, fields.token]);
    const taken = run.all("taken").map(([hook, { token }]): [string, string] => [hook, token]);
    await release(env, id, [...kept, ...taken, ...run.all("release")]);
    await deleteFolder(env.BLOBS, runFolder(id));
  });
  await tellIndex(
    env,
    ids.map((id) => ({ id, hooks: [] })),
  );
  for (const table of ["events", "entities", "segments", "outbox", "runs"]) {
    sql.run(`DELETE FROM ${table} WHERE run IN (SELECT value FROM json_each(?))`, JSON.stringify(ids));
  }
}
