// Index shards. Stores tell them of changes a moment later, and only listings read them.

import type { RunFields } from "../model.ts";
import { decode, encode, type Page, type Paging, type RunQuery } from "../protocol.ts";
import type { Env } from "./env.ts";
import type { IndexApi, Listed, Listing } from "./interfaces.ts";
import { each, layoutOf, objects } from "./objects.ts";
import { Shard } from "./shard.ts";

export class IndexShard extends Shard implements IndexApi {
  constructor(ctx: DurableObjectState, env: Env) {
    super(
      ctx,
      env,
      `CREATE TABLE runs (id TEXT PRIMARY KEY, workflow TEXT, status TEXT, fields BLOB) WITHOUT ROWID;
       CREATE INDEX by_workflow ON runs (workflow, id);
       CREATE INDEX by_status ON runs (status, id);
       CREATE TABLE hooks (run TEXT, id TEXT, PRIMARY KEY (run, id)) WITHOUT ROWID;
       CREATE INDEX by_hook ON hooks (id)`,
    );
  }

  update(listings: Listing[]): void {
    for (const { id, fields, hooks } of listings) {
      if (fields)
        this.sql.run("REPLACE INTO runs VALUES (?, ?, ?, ?)", id, fields.workflowName, fields.status, encode(fields));
      else this.sql.run("DELETE FROM runs WHERE id = ?", id);
      this.sql.run("DELETE FROM hooks WHERE run = ?", id);
      for (const hook of hooks) this.sql.run("INSERT INTO hooks VALUES (?, ?)", id, hook);
    }
  }

  #page<T>(table: string, paging: Paging, filters: [condition: string, value: unknown][]): T[] {
    const order = paging.sortOrder === "asc" ? "ASC" : "DESC";
    // The SDK's command asks for the first page with an empty cursor.
    filters.push([order === "ASC" ? "id > ?" : "id < ?", paging.cursor || undefined]);
    const given = filters.filter(([, value]) => value !== undefined);
    const where = given.map(([condition]) => condition).join(" AND ") || "1";
    const values = given.map(([, value]) => value);
    return this.sql.all(`SELECT * FROM ${table} WHERE ${where} ORDER BY id ${order} LIMIT ?`, ...values, paging.limit);
  }

  runs(query: RunQuery): Listed<RunFields>[] {
    return this.#page<{ id: string; fields: Uint8Array }>("runs", query, [
      ["workflow = ?", query.workflowName],
      ["status IN (SELECT value FROM json_each(?))", query.status && JSON.stringify(query.status)],
    ]).map(({ id, fields }) => ({ id, value: decode(fields) }));
  }

  hooks(query: Paging & { id?: string }): Listed<{ id: string; run: string }>[] {
    return this.#page<{ id: string; run: string }>("hooks", query, [["id = ?", query.id]]).map((row) => ({
      id: row.id,
      value: row,
    }));
  }
}

/** Merges the first pages of all shards. */
export async function list(env: Env, what: "runs" | "hooks", query: RunQuery): Promise<Page<unknown>> {
  const limit = Math.min(Math.max(Math.floor(query.limit ?? 20) || 1, 1), 1000);
  const shards = (await layoutOf(env)).all("index");
  const pages = await each(
    shards,
    (name): Promise<Listed<unknown>[]> => objects.index(env, name)[what]({ ...query, limit: limit + 1 }),
  );
  const sign = query.sortOrder === "asc" ? 1 : -1;
  const rows = pages.flat().sort((a, b) => (a.id < b.id ? -sign : sign));
  const shown = rows.slice(0, limit);
  return { data: shown.map((row) => row.value), cursor: shown.at(-1)?.id ?? null, hasMore: rows.length > limit };
}
