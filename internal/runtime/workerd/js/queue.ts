// A queue: it takes messages, and hands them to its consumer when they are due. It runs in the object
// of its first shard, and keeps its settings there, so a change of those restarts nothing.
//
// A message is leased, and that is committed, before it goes out. So a queue that cannot write
// delivers nothing. A lease lives only as long as this object does. When the next life finds one,
// Hearth has cut that batch, and its messages are free again with no attempt used.

import { type Delivery, deliver, type Metrics } from "./deliveries";
import type { Settlement } from "./events";
import {
  batchDueAt,
  bytesOf,
  type Lease,
  type Letter,
  type Messages,
  type Outcome,
  type Peeked,
  type Row,
  type Rules,
  sweepDueAt,
} from "./messages";
import { Pace } from "./pace";
import { type Shard, Shards, type Store } from "./shards";

/** Package queues sends these. */
export interface Settings {
  id: string;
  name: string;
  /** Rises with each change. */
  revision: number;
  retention: number;
  paused?: boolean;
  consumer?: {
    pulls?: boolean;
    batch_size: number;
    max_wait_time_ms: number;
    max_retries: number;
    retry_delay: number;
    max_concurrency?: number;
    /** The log of the dead letter queue. */
    dead_letters?: string;
  };
}

const second = 1000;
const defaults: Settings = { id: "", name: "", revision: 0, retention: 4 * 24 * 60 * 60 };
const settingsKey = "settings";

/** Bounds the batches in flight, as their consumer has them all in one process. */
const maxBytesInFlight = 16 * 2 ** 20;
/** While messages are out, the alarm is no further off than this. If the host dies, that is what wakes the queue. */
const watchEvery = 10 * second;

/** A message may be what ends its consumer's process, so further cuts count as failed attempts. */
const maxFreeCuts = 10;

/** The objects that a queue calls. */
export interface Others {
  store(name: string): Store;
  send(log: string, letters: Letter[]): Promise<unknown>;
}

/** Where a message is kept. */
export type Place = { shard: string; seq: number };

/** A message that a pull consumer has, as that consumer names it again. */
export type Receipt = Pick<Row, "id" | "attempts"> & Place;

export class Queue {
  #settings: Settings;
  readonly #shards: Shards;
  readonly #pace = new Pace();
  readonly #deadLetterPace = new Pace();
  /** The leases that are held, with the size of each. */
  readonly #batches = new Map<number, number>();
  readonly #deadLetters = new Set<number>();
  #isWorking = false;
  #alarmAt = Infinity;

  private constructor(
    private readonly state: DurableObjectState,
    own: Messages,
    private readonly others: Others,
  ) {
    this.#settings = state.storage.kv.get(settingsKey) ?? defaults;
    this.#shards = new Shards(state, own, this.#rules, others.store);
  }

  static async open(state: DurableObjectState, own: Messages, others: Others): Promise<Queue> {
    const queue = new Queue(state, own, others);
    await queue.#shards.adoptEngineShards(queue.#rules);
    queue.#alarmAt = (await state.storage.getAlarm()) ?? Infinity;
    return queue;
  }

  get #rules(): Rules {
    const { retention, consumer } = this.#settings;
    return {
      now: Date.now(),
      retention: retention * second,
      consumer: consumer && {
        batchSize: consumer.batch_size,
        batchWait: consumer.max_wait_time_ms,
        retries: consumer.max_retries,
        keepsDeadLetters: consumer.dead_letters !== undefined,
      },
    };
  }

  /** Returns the revision that the queue has now. Settings may arrive out of order. */
  configure(settings: Settings): number {
    if (settings.revision >= this.#settings.revision) {
      this.#settings = settings;
      this.state.storage.kv.put(settingsKey, settings);
      this.#advance();
    }
    return this.#settings.revision;
  }

  /** Returns nothing if the queue is full. */
  async send(letters: Letter[]): Promise<Metrics | undefined> {
    const shard = this.#shards.withRoom();
    await this.#changing(shard?.do(this.#rules, "add", letters));
    return shard && this.metrics();
  }

  metrics(): Metrics {
    const summaries = this.#shards.all.map((shard) => shard.summary);
    const oldest = Math.min(...summaries.map((summary) => summary.oldest));
    return {
      backlogCount: summaries.reduce((sum, { count }) => sum + count, 0),
      backlogBytes: summaries.reduce((sum, { bytes }) => sum + bytes, 0),
      oldestMessageTimestamp: Number.isFinite(oldest) ? oldest : 0,
    };
  }

  /** How long the next batch has been due, in whole milliseconds. */
  lateness(): number {
    const dueAt = Math.min(...this.#shards.all.map(({ summary }) => batchDueAt(summary, this.#rules)));
    return this.#settings.paused ? 0 : Math.max(Math.round(Date.now() - dueAt), 0);
  }

  /** The messages that follow a place, shard by shard. */
  async peek(after: Place, count: number): Promise<(Peeked & Place)[]> {
    const found: (Peeked & Place)[] = [];
    for (const shard of this.#shards.all.toSorted((a, b) => (a.name < b.name ? -1 : 1))) {
      if (shard.name < after.shard || shard.summary.count === 0 || found.length === count) continue;
      const seq = shard.name === after.shard ? after.seq : 0;
      const rows = await shard.do(this.#rules, "peek", seq, count - found.length);
      found.push(...rows.map((row) => ({ ...row, shard: shard.name })));
    }
    return found;
  }

  async body({ shard, seq }: Place, id: string): Promise<ArrayBuffer | undefined> {
    return this.#shards.named(shard)?.do(this.#rules, "body", seq, id);
  }

  async purge(): Promise<void> {
    for (const shard of this.#shards.all) {
      if (shard.summary.count > 0) await this.#changing(shard.do(this.#rules, "purge"));
    }
  }

  async pull(count: number, timeoutMs: number): Promise<(Row & { receipt: Receipt })[]> {
    const shard = this.#earliest(({ summary, retryAt }) =>
      Math.max(Math.min(summary.visibleAt, summary.timeoutAt), retryAt),
    );
    const rows = await this.#changing(shard.do(this.#rules, "pull", count, timeoutMs));
    return rows.map((row) => ({
      ...row,
      receipt: { shard: shard.name, seq: row.seq, id: row.id, attempts: row.attempts },
    }));
  }

  /** Takes a pull consumer's word on its messages. */
  async acknowledge(settled: [Receipt, Settlement][]): Promise<void> {
    for (const [name, entries] of Map.groupBy(settled, ([receipt]) => receipt.shard)) {
      const outcomes = entries.map(([receipt, settlement]) => this.#outcome(receipt, settlement));
      await this.#changing(this.#shards.named(name)?.do(this.#rules, "settle", outcomes));
    }
  }

  alarm(): void {
    this.#alarmAt = Infinity;
    this.#advance();
  }

  async #changing<T>(change: T): Promise<Awaited<T>> {
    try {
      return await change;
    } finally {
      this.#advance();
    }
  }

  #earliest(timeOf: (shard: Shard) => number): Shard {
    return this.#shards.all.reduce((first, shard) => (timeOf(shard) < timeOf(first) ? shard : first));
  }

  /** How much more may go out to the consumer now. */
  #room(): { batches: number; bytes: number } {
    const { consumer, paused } = this.#settings;
    const limit = consumer && !consumer.pulls && !paused ? this.#pace.limit(consumer.max_concurrency ?? 0) : 0;
    const bytes = maxBytesInFlight - [...this.#batches.values()].reduce((sum, size) => sum + size, 0);
    return { batches: bytes > 0 ? Math.max(limit - this.#batches.size, 0) : 0, bytes };
  }

  /** When dead letters may next go out. They do so one lot at a time. */
  #deadLettersAt(): number {
    return this.#settings.consumer && this.#deadLetters.size === 0 ? this.#deadLetterPace.pausedUntil : Infinity;
  }

  /** Returns the shard that has work first, and when. What waits for room is looked at again when a batch ends. */
  #next(): { shard: Shard; at: number } {
    const rules = this.#rules;
    const hasRoom = this.#room().batches > 0;
    const workAt = ({ summary, isStale, mayHaveLapsed }: Shard) =>
      Math.min(
        isStale || (mayHaveLapsed && summary.hasLeases) ? 0 : Infinity,
        sweepDueAt(summary, rules),
        hasRoom ? batchDueAt(summary, rules) : Infinity,
        summary.hasDeadLetters ? this.#deadLettersAt() : Infinity,
      );
    const dueAt = (shard: Shard) => Math.max(workAt(shard), shard.retryAt);
    const shard = this.#earliest(dueAt);
    return { shard, at: Math.max(dueAt(shard), this.#pace.pausedUntil) };
  }

  /** Follows every change: begins the work that is due, and sets the alarm for the rest. */
  #advance(): void {
    const now = Date.now();
    const { at } = this.#next();
    if (at <= now && !this.#isWorking) this.state.waitUntil(this.#work());
    const isBusy = this.#isWorking || this.#batches.size + this.#deadLetters.size > 0;
    const alarmAt = Math.min(at > now ? at : Infinity, isBusy ? now + watchEvery : Infinity);
    // Moving an alarm costs a write to the store, and one that comes early finds nothing to do.
    if (alarmAt >= this.#alarmAt) return;
    this.#alarmAt = alarmAt;
    this.state.storage.setAlarm(Math.ceil(alarmAt));
  }

  async #work(): Promise<void> {
    this.#isWorking = true;
    for (let next = this.#next(); next.at <= Date.now(); next = this.#next()) {
      await this.#workOn(next.shard).catch((error) => console.error(`queue ${this.#settings.name}: ${error}`));
      // If this fails, workerd resets the object.
      await this.state.storage.sync();
    }
    this.#isWorking = false;
    this.#advance();
  }

  async #workOn(shard: Shard): Promise<void> {
    const held = shard.mayHaveLapsed ? [...this.#batches.keys(), ...this.#deadLetters] : undefined;
    shard.mayHaveLapsed = false;
    shard.isStale = false;
    const order = { ...this.#room(), deadLetters: this.#deadLettersAt() <= Date.now(), held };
    for (const lease of await shard.do(this.#rules, "work", order)) {
      if (lease.dueAt === undefined) this.#deadLetters.add(lease.id);
      else this.#batches.set(lease.id, bytesOf(lease.rows));
      this.state.waitUntil(this.#sendOut(shard, lease));
    }
  }

  async #sendOut(shard: Shard, lease: Lease): Promise<void> {
    const outcomes = await (lease.dueAt === undefined ? this.#bury(lease) : this.#deliver(lease, lease.dueAt));
    const settle = () => shard.do(this.#rules, "settle", outcomes);
    // A first failure may be only that of a stub to an object that has moved. After a second, the shard's next work frees the lease.
    await settle()
      .catch(settle)
      .catch(() => {});
    this.#batches.delete(lease.id);
    this.#deadLetters.delete(lease.id);
    this.#advance();
  }

  async #deliver({ rows }: Lease, dueAt: number): Promise<Outcome[]> {
    const { id, name } = this.#settings;
    const delivery: Delivery = { id, queue: name, late: Date.now() - dueAt };
    const settled = await deliver(delivery, rows, this.metrics()).catch((error): Settlement[] => {
      console.error(`queue ${name}: a batch cannot be read: ${error}`);
      return [];
    });
    if (typeof settled === "string") {
      this.#pace.cut(Date.now());
      if (settled === "refused") return rows.map((row) => unsettled(row, "returned"));
      return rows.map((row) => (row.cuts < maxFreeCuts ? unsettled(row, "cut") : this.#outcome(row, {})));
    }
    if (settled.includes("ack")) this.#pace.succeeded(this.#batches.size);
    else this.#pace.failed();
    return rows.map((row, i) => this.#outcome(row, settled[i] ?? {}));
  }

  #outcome({ seq, id, attempts }: Pick<Row, "seq" | "id" | "attempts">, settlement: Settlement): Outcome {
    if (settlement === "ack") return { seq, id, kind: "done" };
    const delay = settlement.delaySeconds ?? this.#settings.consumer?.retry_delay ?? 0;
    return { seq, id, kind: "failed", attempts, delayMs: delay * second };
  }

  /** Dead letters are dropped here only once their queue has them. */
  async #bury({ rows }: Lease): Promise<Outcome[]> {
    const log = this.#settings.consumer?.dead_letters;
    const source = this.#settings.name;
    const letters = rows.map(({ id, format, body, attempts }) => ({
      id,
      format,
      body,
      delayMs: 0,
      source,
      sourceAttempts: attempts,
    }));
    const isSent = log !== undefined && (await this.others.send(log, letters).catch(() => undefined));
    if (!isSent) {
      this.#deadLetterPace.cut(Date.now());
      return rows.map((row) => unsettled(row, "returned"));
    }
    this.#deadLetterPace.succeeded(1);
    return rows.map(({ seq, id }) => ({ seq, id, kind: "done" }));
  }
}

const unsettled = ({ seq, id, attempts }: Row, kind: "cut" | "returned"): Outcome => ({
  seq,
  id,
  kind,
  attempts,
  delayMs: 0,
});
