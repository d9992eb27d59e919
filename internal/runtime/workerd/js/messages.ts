// The messages in one shard of a queue: a table in a Durable Object's database. Every method runs
// to its end without waiting, so each is one transaction. queue.ts has the whole of a queue.

/** A message's format, as the table numbers it. */
export const formats = ["v8", "text", "json", "bytes"] as const;

/** A message that is sent to a queue. A dead letter keeps its ID, but its retention begins anew. */
export interface Letter {
  format: number;
  body: ArrayBuffer;
  delayMs: number;
  id?: string;
  /** A dead letter has the name of the queue that gave it up, and its attempts there. */
  source?: string;
  sourceAttempts?: number;
}

export type Row = {
  seq: number;
  id: string;
  format: number;
  body: ArrayBuffer;
  timestamp: number;
  visible_at: number;
  /** Counts those that have failed. */
  attempts: number;
  /** Counts the times that its batch has ended with the consumer's process. */
  cuts: number;
};

/** A message as the dashboard shows it. Its body is cut short. */
export type Peeked = Omit<Row, "cuts"> & {
  size: number;
  is_out: number;
  is_delayed: number;
  dead: number;
  source: string | null;
  source_attempts: number | null;
};

/** A queue's settings, as far as its shards need them. Times are in milliseconds. */
export interface Rules {
  /** Shards may be on nodes whose clocks differ, so all go by that of the first. */
  now: number;
  retention: number;
  /** Absent if the queue has no consumer. */
  consumer?: { batchSize: number; batchWait: number; retries: number; keepsDeadLetters: boolean };
}

/** What a queue must know of a shard to tell when it has work. A time is Infinity if there is no such message. */
export interface Summary {
  count: number;
  bytes: number;
  /** When the oldest message was sent. */
  oldest: number;
  /** When the first message can be delivered, the first that has failed before, and a whole batch. */
  visibleAt: number;
  retryAt: number;
  fullAt: number;
  /** When a pull consumer's first lease ends. */
  timeoutAt: number;
  hasDeadLetters: boolean;
  /** Some messages are out with a Worker, or on their way to the dead letter queue. */
  hasLeases: boolean;
}

export const emptySummary: Summary = {
  count: 0,
  bytes: 0,
  oldest: Infinity,
  visibleAt: Infinity,
  retryAt: Infinity,
  fullAt: Infinity,
  timeoutAt: Infinity,
  hasDeadLetters: false,
  hasLeases: false,
};

/** A message that has failed has waited for its batch once already. */
export const batchDueAt = (summary: Summary, { consumer }: Rules): number =>
  consumer ? Math.min(summary.fullAt, summary.retryAt, summary.visibleAt + consumer.batchWait) : Infinity;

/** When a message must next be dropped for its age, or be taken back from a pull consumer. */
export const sweepDueAt = (summary: Summary, rules: Rules): number =>
  Math.min(summary.oldest + rules.retention, summary.timeoutAt);

/** What a queue asks a shard for. */
export interface Order {
  /** How many batches it may take. No further one is begun once they have so many bytes. */
  batches: number;
  bytes: number;
  deadLetters: boolean;
  /** If given, these are the only leases that are still held. The messages of any other become free. */
  held?: number[];
}

/** Messages that are out, under one number. */
export interface Lease {
  id: number;
  rows: Row[];
  /** When the batch could first have been delivered. It is absent for dead letters. */
  dueAt?: number;
}

/**
 * What has come of a message that was out. "failed" uses up an attempt, "cut" a cut, and "returned" nothing.
 * The ID tells the message from a later one that has its row's number.
 */
export type Outcome = { seq: number; id: string } & (
  | { kind: "done" }
  | { kind: "failed" | "cut" | "returned"; attempts: number; delayMs: number }
);

// This is a stored format. lease is NULL for a message that is not out, and 0 for one that a pull
// consumer has until leased_until. dead marks a message that has no attempts left.
// source and source_attempts are as in Letter.
const schema = `
  CREATE TABLE IF NOT EXISTS messages (
    seq INTEGER PRIMARY KEY, id TEXT NOT NULL, format INTEGER NOT NULL, body BLOB NOT NULL,
    size INTEGER NOT NULL, timestamp REAL NOT NULL, visible_at REAL NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0, dead INTEGER NOT NULL DEFAULT 0, lease INTEGER, leased_until REAL,
    cuts INTEGER NOT NULL DEFAULT 0, source TEXT, source_attempts INTEGER);
  CREATE INDEX IF NOT EXISTS age ON messages (timestamp);
  CREATE INDEX IF NOT EXISTS visible ON messages (visible_at, seq) WHERE lease IS NULL AND dead = 0;
  CREATE INDEX IF NOT EXISTS retried ON messages (visible_at) WHERE lease IS NULL AND dead = 0 AND attempts > 0;
  CREATE INDEX IF NOT EXISTS buried ON messages (visible_at) WHERE lease IS NULL AND dead = 1;
  CREATE INDEX IF NOT EXISTS leased ON messages (lease) WHERE lease IS NOT NULL;
  CREATE INDEX IF NOT EXISTS pulled ON messages (leased_until) WHERE lease = 0;`;

/** workerd's own engine made the table without these. */
const addedColumns = { cuts: "INTEGER NOT NULL DEFAULT 0", source: "TEXT", source_attempts: "INTEGER" };

const isFree = "lease IS NULL AND dead = 0";
const isDead = "lease IS NULL AND dead = 1";

/** Bounds the rows that one transaction drops or takes back. */
const maxSwept = 1000;
const maxDeadLetters = 100;

export const bytesOf = (messages: { body: ArrayBuffer }[]): number =>
  messages.reduce((sum, { body }) => sum + body.byteLength, 0);

const randomLease = (): number => 1 + Math.floor(Math.random() * 2 ** 48);

export class Messages {
  readonly #sql: SqlStorage;
  /** Until a message is added there is no table, so that a look at a queue stores nothing. */
  #hasTable: boolean;
  #count = 0;
  #bytes = 0;

  constructor(sql: SqlStorage) {
    this.#sql = sql;
    const columns = sql.exec<{ name: string }>("PRAGMA table_info(messages)").toArray();
    this.#hasTable = columns.length > 0;
    if (!this.#hasTable) return;
    for (const [added, type] of Object.entries(addedColumns)) {
      if (!columns.some(({ name }) => name === added)) sql.exec(`ALTER TABLE messages ADD ${added} ${type}`);
    }
    sql.exec(schema);
    // length() is read from a row's header, where size comes after the whole body.
    const totals = "SELECT count(*) AS count, total(length(body)) AS bytes FROM messages";
    ({ count: this.#count, bytes: this.#bytes } = sql.exec<{ count: number; bytes: number }>(totals).one());
  }

  /** Whether the shard has ever had a message. */
  isUsed(): boolean {
    return this.#hasTable;
  }

  summary(rules: Rules): Summary {
    if (this.#count === 0) return emptySummary;
    const first = (column: string, where: string, skipped = "0") =>
      `(SELECT ${column} FROM messages WHERE ${where} ORDER BY ${column} LIMIT 1 OFFSET ${skipped})`;
    const query = `SELECT ${first("timestamp", "1")} AS oldest, ${first("visible_at", isFree)} AS visibleAt,
      ${first("visible_at", `${isFree} AND attempts > 0`)} AS retryAt, ${first("visible_at", isFree, "?")} AS fullAt,
      ${first("leased_until", "lease = 0")} AS timeoutAt,
      EXISTS (SELECT 1 FROM messages WHERE ${isDead}) AS dead, EXISTS (SELECT 1 FROM messages WHERE lease > 0) AS leased`;
    const found = this.#sql.exec<Record<string, number | null>>(query, (rules.consumer?.batchSize ?? 1) - 1).one();
    return {
      count: this.#count,
      bytes: this.#bytes,
      oldest: found.oldest ?? Infinity,
      visibleAt: found.visibleAt ?? Infinity,
      retryAt: found.retryAt ?? Infinity,
      fullAt: found.fullAt ?? Infinity,
      timeoutAt: found.timeoutAt ?? Infinity,
      hasDeadLetters: found.dead === 1,
      hasLeases: found.leased === 1,
    };
  }

  add({ now }: Rules, letters: Letter[]): void {
    if (!this.#hasTable) this.#sql.exec(schema);
    this.#hasTable = true;
    const insert = `INSERT INTO messages (id, format, body, size, timestamp, visible_at, source, source_attempts)
      VALUES (?, ?, ?, ?, ?, ?, ?, ?)`;
    for (const { format, body, delayMs, source = null, sourceAttempts = null, ...letter } of letters) {
      const id = letter.id ?? crypto.randomUUID().replaceAll("-", "");
      this.#sql.exec(insert, id, format, body, body.byteLength, now, now + delayMs, source, sourceAttempts);
      this.#count++;
      this.#bytes += body.byteLength;
    }
  }

  /** Does what is due, and leases the messages that are to go out. */
  work(rules: Rules, order: Order): Lease[] {
    if (this.#count === 0) return [];
    if (order.held) {
      const lapsed = "lease > 0 AND lease NOT IN (SELECT value FROM json_each(?))";
      this.#sql.exec(`UPDATE messages SET lease = NULL WHERE ${lapsed}`, JSON.stringify(order.held));
    }
    if (!this.#sweep(rules)) return [];
    const leases: Lease[] = [];
    for (let bytes = 0; leases.length < order.batches && bytes < order.bytes; ) {
      const dueAt = batchDueAt(this.summary(rules), rules);
      if (dueAt > rules.now || !rules.consumer) break;
      const id = randomLease();
      const rows = this.#lease(rules, id, null, isFree, rules.consumer.batchSize);
      leases.push({ id, rows, dueAt });
      bytes += bytesOf(rows);
    }
    if (order.deadLetters && this.summary(rules).hasDeadLetters) {
      const id = randomLease();
      leases.push({ id, rows: this.#lease(rules, id, null, isDead, maxDeadLetters) });
    }
    return leases;
  }

  /** Leases messages to a pull consumer. */
  pull(rules: Rules, count: number, timeoutMs: number): Row[] {
    return this.#count > 0 && this.#sweep(rules) ? this.#lease(rules, 0, rules.now + timeoutMs, isFree, count) : [];
  }

  /** A message is done with whoever has it now. Any other outcome counts only for the attempt that it names. */
  settle(rules: Rules, outcomes: Outcome[]): void {
    if (this.#count === 0) return;
    for (const outcome of outcomes) {
      const { seq, id } = outcome;
      if (outcome.kind === "done") {
        this.#drop("seq = ? AND id = ?", seq, id);
        continue;
      }
      const isOut = "seq = ? AND id = ? AND attempts = ? AND lease IS NOT NULL";
      this.#takeBack(rules, outcome.kind, outcome.delayMs, isOut, seq, id, outcome.attempts);
    }
    this.#dropDead(rules);
  }

  /** The messages that follow a row's number. */
  peek({ now }: Rules, after: number, count: number): Peeked[] {
    // substr() makes NULL of an empty blob.
    const query = `SELECT seq, id, format, ifnull(substr(body, 1, 2000), x'') AS body, size, timestamp, visible_at,
      attempts, visible_at > ? AS is_delayed, lease IS NOT NULL AS is_out, dead, source, source_attempts
      FROM messages WHERE seq > ? ORDER BY seq LIMIT ?`;
    return this.#count > 0 ? this.#sql.exec<Peeked>(query, now, after, count).toArray() : [];
  }

  body(_: Rules, seq: number, id: string): ArrayBuffer | undefined {
    const query = "SELECT body FROM messages WHERE seq = ? AND id = ?";
    return this.#count > 0 ? this.#sql.exec<Pick<Row, "body">>(query, seq, id).toArray()[0]?.body : undefined;
  }

  purge(_: Rules): void {
    if (this.#count > 0) this.#drop("1");
  }

  /** Drops the messages that are too old, and takes back those that a pull consumer has had for too long. Reports whether that was all. */
  #sweep(rules: Rules): boolean {
    const { now } = rules;
    const some = (where: string) => `seq IN (SELECT seq FROM messages WHERE ${where} LIMIT ${maxSwept})`;
    const dropped = this.#drop(some("timestamp <= ?"), now - rules.retention);
    this.#takeBack(rules, "failed", 0, some("lease = 0 AND leased_until <= ?"), now);
    this.#dropDead(rules);
    return dropped < maxSwept;
  }

  #lease(rules: Rules, id: number, until: number | null, among: string, count: number): Row[] {
    // A dead letter waits for no delay.
    const visibleBy = among === isDead ? Number.MAX_VALUE : rules.now;
    const chosen = `SELECT seq FROM messages WHERE ${among} AND visible_at <= ? ORDER BY visible_at, seq LIMIT ?`;
    const query = `UPDATE messages SET lease = ?, leased_until = ? WHERE seq IN (${chosen})
      RETURNING seq, id, format, body, timestamp, visible_at, attempts, cuts`;
    const rows = this.#sql.exec<Row>(query, id, until, visibleBy, count).toArray();
    return rows.sort((a, b) => a.visible_at - b.visible_at || a.seq - b.seq);
  }

  #takeBack(rules: Rules, why: Outcome["kind"], delayMs: number, where: string, ...values: unknown[]): void {
    const query = `UPDATE messages SET lease = NULL, leased_until = NULL, visible_at = ?, cuts = cuts + ?,
      attempts = attempts + ?, dead = dead OR (? > 0 AND attempts >= ?) WHERE ${where}`;
    const retries = rules.consumer?.retries ?? Number.MAX_SAFE_INTEGER;
    const failures = Number(why === "failed");
    this.#sql.exec(query, rules.now + delayMs, Number(why === "cut"), failures, failures, retries, ...values);
  }

  #dropDead({ consumer }: Rules): void {
    if (consumer && !consumer.keepsDeadLetters) this.#drop(isDead);
  }

  #drop(where: string, ...values: unknown[]): number {
    const query = `DELETE FROM messages WHERE ${where} RETURNING size`;
    const dropped = this.#sql.exec<{ size: number }>(query, ...values).toArray();
    this.#count -= dropped.length;
    for (const { size } of dropped) this.#bytes -= size;
    return dropped.length;
  }
}
