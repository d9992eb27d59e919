// A queue shard: keeps messages until they are due, and until a runner says that they are done.

import { type DeadLetter, encode, type Message, type Outcome, reason } from "../protocol.ts";
import { type Env, setting } from "./env.ts";
import { openBody } from "./headers.ts";
import type { QueueApi } from "./interfaces.ts";
import { deadFolder, layoutOf, objects } from "./objects.ts";
import { messageColumns, messageValues } from "./outbox.ts";
import { TimedShard } from "./shard.ts";

/** The due time of a message that is with a runner. */
const withRunner = 1e15;
const batchSize = 32;
const maxBackoffSeconds = 300;
/** Deleting what is done waits so long for a write that is made anyway. An idle object is kept for 10 s. */
const deleteDoneAfterMs = 4000;

/** Steps that agree in this can share a request. */
const batchOf = (m: Message) => (m.step ? JSON.stringify([m.run, m.deployment, openBody(m)[0]]) : m.id);

export class QueueShard extends TimedShard implements QueueApi {
  readonly #inFlight = new Map<string, Message>();
  readonly #stepsInFlight = new Map<string, number>();
  #done: Message[] = [];
  #deleteDoneAt = 0;

  constructor(ctx: DurableObjectState, env: Env) {
    super(
      ctx,
      env,
      `CREATE TABLE messages (${messageColumns}, PRIMARY KEY (run, key)) WITHOUT ROWID; CREATE INDEX by_due ON messages (due)`,
    );
    // Whatever was with a runner when the object last ran may never be reported.
    if (this.sql.one("SELECT 1 FROM messages WHERE due = ? LIMIT 1", withRunner)) {
      this.sql.run("UPDATE messages SET due = ? WHERE due = ?", Date.now(), withRunner);
    }
  }

  /** A message is dropped while another of its run has its key. */
  async enqueue(messages: Message[]): Promise<void> {
    const layout = await layoutOf(this.env);
    this.#deleteDone();
    for (const m of messages)
      this.sql.run("INSERT OR IGNORE INTO messages VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", ...messageValues(m));
    this.#send(layout);
  }

  protected async work(): Promise<void> {
    const layout = await layoutOf(this.env);
    if (this.#deleteDoneAt <= Date.now()) this.#deleteDone();
    this.#send(layout);
  }

  #deleteDone(): void {
    for (const m of this.#done) this.sql.run("DELETE FROM messages WHERE run = ? AND key = ?", m.run, m.key);
    this.#done = [];
  }

  #send(layout: Awaited<ReturnType<typeof layoutOf>>): void {
    const now = Date.now();
    const concurrency = setting(this.env, "STEP_CONCURRENCY");
    // The runner holds a run to its concurrency. This keeps most of what waits for that on disk.
    const isFull = (run: string) =>
      (this.#stepsInFlight.get(run) ?? 0) >= Math.max(batchSize, concurrency / layout.epochOf(run).queue);
    for (let due = true; due; ) {
      const messages = this.sql.all<Message>(
        "SELECT * FROM messages WHERE due <= ? AND (step IS NULL OR run NOT IN (SELECT value FROM json_each(?))) ORDER BY due LIMIT ?",
        ...[now, JSON.stringify([...this.#stepsInFlight.keys()].filter(isFull)), batchSize],
      );
      due = messages.length === batchSize;
      for (const m of messages) {
        this.sql.run(
          "UPDATE messages SET due = ?, attempt = ? WHERE run = ? AND key = ?",
          withRunner,
          ++m.attempt,
          m.run,
          m.key,
        );
        this.#inFlight.set(m.id, m);
        if (m.step) this.#stepsInFlight.set(m.run, (this.#stepsInFlight.get(m.run) ?? 0) + 1);
      }
      if (messages.length > 0) this.#deleteDone();
      for (const batch of Map.groupBy(messages, batchOf).values()) {
        this.ctx.waitUntil(this.#deliver(layout.store(batch[0].run), batch));
      }
    }
    if (this.#inFlight.size > 0) this.guard();
    if (this.#done.length > 0) this.wakeAt(this.#deleteDoneAt);
    const next = this.sql.one<{ due: number }>(
      "SELECT due FROM messages WHERE due > ? AND due < ? ORDER BY due LIMIT 1",
      now,
      withRunner,
    );
    if (next) this.wakeAt(next.due);
  }

  async #deliver(runner: string, batch: Message[]): Promise<void> {
    let outcomes: Outcome[];
    try {
      outcomes = await objects.runner(this.env, runner).deliver(this.ctx.id.name ?? "", batch);
    } catch (error) {
      outcomes = batch.filter((m) => this.#inFlight.get(m.id) === m).map(({ id }) => ({ id, error: reason(error) }));
    }
    await this.settle(outcomes);
  }

  async settle(outcomes: Outcome[]): Promise<void> {
    for (const { id, retryIn, error } of outcomes) {
      const m = this.#inFlight.get(id);
      if (!m) continue;
      this.#inFlight.delete(id);
      const left = (this.#stepsInFlight.get(m.run) ?? 0) - (m.step ? 1 : 0);
      if (left > 0) this.#stepsInFlight.set(m.run, left);
      else this.#stepsInFlight.delete(m.run);

      let wait = retryIn;
      if (error !== undefined && !(await this.#makeDeadLetter(m, error))) {
        wait = Math.min(2 ** (m.attempt - 2), maxBackoffSeconds) * (0.75 + Math.random() / 2);
      }
      if (wait !== undefined) {
        this.sql.run("UPDATE messages SET due = ? WHERE run = ? AND key = ?", Date.now() + wait * 1000, m.run, m.key);
      } else if (this.#done.push(m) === 1) {
        this.#deleteDoneAt = Date.now() + deleteDoneAfterMs;
      }
    }
    await this.work();
  }

  /** Reports whether the message is now a dead letter. */
  async #makeDeadLetter(m: Message, error: string): Promise<boolean> {
    if (m.attempt < setting(this.env, "MAX_ATTEMPTS")) return false;
    const letter: DeadLetter = { ...m, error, diedAt: new Date() };
    console.error(`A message of ${m.run} failed ${m.attempt} times, and is a dead letter: ${error}`);
    return this.env.BLOBS.put(`${deadFolder}${m.run}/${m.id}`, encode(letter)).then(
      () => true,
      () => false,
    );
  }
}
