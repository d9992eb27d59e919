// One run's rows in its store, for the length of one call.

import { type Head, type HookFields, isFinished, type RunFields, type StepFields } from "../model.ts";
import {
  decode,
  encode,
  eventId,
  type Failure,
  limits,
  type PackedEntity,
  type PackedEvent,
  type Page,
  type Paging,
  type Payload,
  type Problem,
  type Resolve,
  type Result,
} from "../protocol.ts";
import {
  type Bodies,
  type Entity,
  type HookEntity,
  type Kind,
  type RunEntity,
  retainsToken,
  type StepEntity,
} from "./entities.ts";
import type { Sql } from "./shard.ts";

export const runSchema = `
  CREATE TABLE runs (run TEXT PRIMARY KEY, deployment TEXT, finished REAL, listed INTEGER) WITHOUT ROWID;
  CREATE INDEX by_end ON runs (finished) WHERE finished IS NOT NULL;
  CREATE INDEX unlisted ON runs (run) WHERE listed = 0;
  CREATE TABLE events (run TEXT, slot INTEGER, id TEXT, type TEXT, correlation TEXT, pending INTEGER, head BLOB, payload BLOB,
    PRIMARY KEY (run, slot)) WITHOUT ROWID;
  CREATE TABLE entities (run TEXT, kind TEXT, id TEXT, body BLOB, PRIMARY KEY (run, kind, id)) WITHOUT ROWID;`;

export interface EventRow {
  slot: number;
  pending: number;
  head: Uint8Array;
  payload: Payload | null;
}

export interface NewEvent extends EventRow {
  id: string | null;
  type: string;
  correlation: string | null;
}

interface EntityRow {
  id: string;
  body: Uint8Array;
}

/** It is thrown before anything is written. */
export class Refusal extends Error {
  readonly problem: Problem;

  constructor(failure: Failure, message: string, more?: Pick<Problem, "retryAfter" | "takenBy">) {
    super(message);
    this.problem = { failure, message, ...more };
  }
}

export function attempt<T>(work: () => T): Result<T> {
  try {
    return { value: work() };
  } catch (error) {
    if (error instanceof Refusal) return error.problem;
    throw error;
  }
}

export function checkName(what: string, name: unknown): string {
  if (typeof name === "string" && name.length > 0 && name.length <= limits.nameLength) return name;
  throw new Refusal("invalid", `${what} must be text of 1 to ${limits.nameLength} characters`);
}

export const pageSize = (limit = limits.pageItems) => Math.min(Math.max(Math.floor(limit) || 1, 1), limits.pageItems);

function* chain<T>(...parts: Iterable<T>[]): Generator<T> {
  for (const part of parts) yield* part;
}

const isHook = (entity: StepEntity | HookEntity): entity is HookEntity => "hookId" in entity.fields;

export class Run {
  readonly sql: Sql;
  readonly id: string;
  readonly now: Date;
  record: RunEntity | undefined;
  /** How many events it has, and how many steps that have not ended. */
  length: number;
  pending: number;
  /** Set once the index needs to be told. */
  changed = false;
  /** Set once the outbox has something new. */
  posted = false;

  constructor(sql: Sql, id: string, now = new Date()) {
    this.now = now;
    this.sql = sql;
    this.id = id;
    this.record = this.get("run", "");
    const last = sql.one<Pick<EventRow, "slot" | "pending">>(
      "SELECT slot, pending FROM events WHERE run = ? ORDER BY slot DESC LIMIT 1",
      id,
    );
    this.length = last?.slot ?? 0;
    this.pending = last?.pending ?? 0;
  }

  need(): RunEntity {
    if (!this.record) throw new Refusal("no-run", this.id);
    return this.record;
  }

  get finished(): boolean {
    return isFinished(this.record?.fields.status);
  }

  get<K extends Kind>(kind: K, id: string): Bodies[K] | undefined {
    const row = this.sql.one<Pick<EntityRow, "body">>(
      "SELECT body FROM entities WHERE run = ? AND kind = ? AND id = ?",
      this.id,
      kind,
      id,
    );
    return row && decode<Bodies[K]>(row.body);
  }

  all<K extends Kind>(kind: K): [id: string, body: Bodies[K]][] {
    const rows = this.sql.all<EntityRow>("SELECT id, body FROM entities WHERE run = ? AND kind = ?", this.id, kind);
    return rows.map((row) => [row.id, decode<Bodies[K]>(row.body)]);
  }

  put<K extends Kind>(kind: K, id: string, body: Bodies[K]): void {
    this.sql.run("REPLACE INTO entities VALUES (?, ?, ?, ?)", this.id, kind, id, encode(body));
  }

  delete(kind: Kind, id: string): void {
    this.sql.run("DELETE FROM entities WHERE run = ? AND kind = ? AND id = ?", this.id, kind, id);
  }

  /** Stores the record, and marks the run for the index. */
  save(changes: Partial<RunFields> = {}): void {
    const record = this.need();
    const { fields, notes } = record;
    Object.assign(fields, changes, { updatedAt: this.now });
    this.put("run", "", record);
    // Retention counts from this time.
    const finished = fields.completedAt ? Math.max(+fields.completedAt, notes.keepUntil ?? 0) : null;
    this.sql.run("REPLACE INTO runs VALUES (?, ?, ?, 0)", this.id, fields.deploymentId, finished);
    this.changed = true;
  }

  /** Takes the next slot. */
  add(id: string | null, head: Head, payload?: Payload): { slot: number; head: Head } {
    const stored = { ...head, specVersion: head.specVersion ?? this.record?.fields.specVersion, createdAt: this.now };
    this.length++;
    this.insert({
      slot: this.length,
      id,
      type: head.eventType,
      correlation: head.correlationId ?? null,
      pending: this.pending,
      head: encode(stored),
      payload: this.record?.notes.purged ? null : (payload ?? null),
    });
    return { slot: this.length, head: stored };
  }

  protected insert({ slot, id, type, correlation, pending, head, payload }: NewEvent): void {
    const values = [this.id, slot, id, type, correlation, pending, head, payload];
    this.sql.run("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?)", ...values);
  }

  protected payloadAt(slot: number): Payload | null {
    const query = "SELECT payload FROM events WHERE run = ? AND slot = ?";
    return this.sql.one<Pick<EventRow, "payload">>(query, this.id, slot)?.payload ?? null;
  }

  /** The events past a slot that are not in the table. They follow those that are. */
  protected laterRows(_after: number, _resolve: Resolve): Iterable<Omit<EventRow, "pending">> {
    return [];
  }

  event(slot: number): { slot: number; head: Head } {
    const row = this.sql.one<Pick<EventRow, "head">>(
      "SELECT head FROM events WHERE run = ? AND slot = ?",
      this.id,
      slot,
    );
    if (!row) throw new Refusal("missing", `Event "${eventId(slot)}" not found`);
    return { slot, head: decode(row.head) };
  }

  pack<E extends Entity<object>>({ fields, slots }: E, resolve: Resolve = "all"): PackedEntity<E["fields"]> {
    const payloads: Record<string, Payload> = {};
    for (const [field, slot] of Object.entries(slots)) {
      if (resolve === "none" && field !== "error") continue;
      const payload = this.payloadAt(slot);
      if (payload) payloads[field] = payload;
    }
    return [{ ...fields }, payloads];
  }

  packRun(resolve?: Resolve): PackedEntity<RunFields> {
    const packed = this.pack(this.need(), resolve);
    const code = resolve !== "none" && this.need().notes.dynamic && this.get("code", "");
    if (code) packed[1].dynamicWorkflowCode = code;
    return packed;
  }

  /** A hook outlives its run only until its token's retention ends. */
  isLive(hook: HookEntity): boolean {
    return !this.finished || retainsToken(hook, this.now);
  }

  /** Whether readers see an entity: any step, and a hook while it is live. */
  isVisible(entity: StepEntity | HookEntity): boolean {
    return !isHook(entity) || this.isLive(entity);
  }

  entities(kind: "step" | "hook", paging: Paging, resolve?: Resolve): Page<PackedEntity<StepFields | HookFields>> {
    const [after, order, start] = paging.sortOrder === "asc" ? [">", "ASC", ""] : ["<", "DESC", "\u{10ffff}"];
    const limit = pageSize(paging.limit ?? 20);
    const query = `SELECT id, body FROM entities WHERE run = ? AND kind = ? AND id ${after} ? ORDER BY id ${order} LIMIT ?`;
    const page: Page<PackedEntity<StepFields | HookFields>> = { data: [], cursor: null, hasMore: false };
    let bytes = 0;
    for (const [i, row] of this.sql.all<EntityRow>(query, this.id, kind, paging.cursor || start, limit + 1).entries()) {
      page.hasMore = i === limit || bytes > limits.pageBytes;
      if (page.hasMore) break;
      const entity = decode<StepEntity | HookEntity>(row.body);
      page.cursor = row.id;
      if (!this.isVisible(entity)) continue;
      const packed = this.pack(entity, resolve);
      for (const payload of Object.values(packed[1])) bytes += payload.length;
      page.data.push(packed);
    }
    return page;
  }

  events(paging: Paging & { correlationId?: string }, resolve: Resolve = "all"): Page<PackedEvent> {
    const [after, order, start] = paging.sortOrder === "desc" ? ["<", "DESC", this.length + 1] : [">", "ASC", 0];
    if (paging.cursor && !/^evnt_\d{26}$/.test(paging.cursor))
      throw new Refusal("invalid", "That is no cursor of events");
    const payload = { none: "NULL", "skip-step-inputs": "iif(type = 'step_created', NULL, payload)" }[
      resolve as string
    ];
    const limit = pageSize(paging.limit);
    const from = paging.cursor ? Number(paging.cursor.slice(5)) : start;
    const rows = this.sql.rows<Omit<EventRow, "pending">>(
      `SELECT slot, head, ${payload ?? "payload"} AS payload FROM events
       WHERE run = ?1 AND slot ${after} ?2 AND (?3 IS NULL OR correlation = ?3) ORDER BY slot ${order} LIMIT ?4`,
      ...[this.id, from, paging.correlationId ?? null, limit + 1],
    );
    const data: PackedEvent[] = [];
    let bytes = 0;
    let hasMore = false;
    for (const row of chain(rows, this.laterRows(from, resolve))) {
      hasMore = data.length === limit || bytes > limits.pageBytes;
      if (hasMore) break;
      data.push([row.slot, row.head, row.payload]);
      bytes += row.head.length + (row.payload?.length ?? 0);
    }
    return { data, cursor: data.length > 0 ? eventId(data[data.length - 1][0]) : null, hasMore };
  }
}
