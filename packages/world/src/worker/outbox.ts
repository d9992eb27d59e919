// Messages that a store has accepted and a queue shard has not yet. A plain wake that is due, such
// as a run's start, is first tried straight on the runner: a queue shard would double its cost.

import { encode, limits, type Message, type Outcome, reason } from "../protocol.ts";
import type { Env } from "./env.ts";
import { each, layoutOf, objects } from "./objects.ts";
import { checkName, type Run } from "./run.ts";
import type { Sql } from "./shard.ts";

export const messageColumns =
  "run TEXT, key TEXT, id TEXT, queue TEXT, deployment TEXT, step TEXT, body BLOB, due REAL, attempt INTEGER";

export const outboxSchema = `CREATE TABLE outbox (serial INTEGER PRIMARY KEY, ${messageColumns});
  CREATE INDEX by_run ON outbox (run, key);`;

export const messageValues = (m: Message) => [
  m.run,
  m.key,
  m.id,
  m.queue,
  m.deployment,
  m.step,
  m.body,
  m.due,
  m.attempt,
];

/**
 * A wake is a message that makes the app replay a run. The SDK sends one after each event that needs
 * it, but may die first. So the event commits with a fallback wake, which the SDK's own cancels.
 */
const fallbackWakeKey = "hearth:wake";
/** How long the SDK has to send its own wake after the event that needs one. */
const fallbackAfterMs = 5000;

export function post(run: Run, message: Message): void {
  for (const name of ["id", "key", "queue", "deployment"] as const) checkName(`A message's ${name}`, message[name]);
  // Any wake that is due now sees what the fallback wake would.
  if (!message.step && message.due <= +run.now) cancelFallbackWake(run);
  if (run.finished) return;
  run.posted = true;
  run.sql.run(
    "INSERT INTO outbox VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    ...messageValues({ ...message, run: run.id }),
  );
}

/** Drops the fallback wake, as another does its work. */
export function cancelFallbackWake(run: Run): void {
  run.sql.run("DELETE FROM outbox WHERE run = ? AND key = ?", run.id, fallbackWakeKey);
}

/** Commits a wake with an event, in case its writer dies before it sends one. */
export function postFallbackWake(run: Run): void {
  const { fields, notes } = run.need();
  const id = `msg_${crypto.randomUUID()}`;
  const queue = `${notes.prefix ?? "__wkf_workflow_"}${fields.workflowName}`;
  const body = encode({ runId: run.id });
  post(run, {
    id,
    run: run.id,
    key: fallbackWakeKey,
    queue,
    deployment: fields.deploymentId,
    step: null,
    body,
    due: +run.now + fallbackAfterMs,
    attempt: 0,
  });
}

export class Outbox {
  readonly #sql: Sql;
  readonly #env: Env;
  /** The messages that shards have. Deleting them waits for a write that is made anyway. */
  readonly #sent = new Set<string>();
  /** Those that are with the runner. */
  readonly #inFlight = new Set<string>();
  readonly #tried: (attempt: Promise<void>) => void;
  #feeding = false;

  /** tried is given each attempt on the runner, after which there may be more to feed. */
  constructor(sql: Sql, env: Env, tried: (attempt: Promise<void>) => void) {
    this.#sql = sql;
    this.#env = env;
    this.#tried = tried;
    // These may have been delivered. The SDK takes shortcuts on a first attempt that are safe only once.
    if (this.next() < Infinity) sql.run("UPDATE outbox SET attempt = 1 WHERE attempt = 0");
  }

  get awaiting(): boolean {
    return this.#inFlight.size > 0;
  }

  get untidy(): boolean {
    return this.#sent.size > 0;
  }

  tidy(): void {
    if (this.untidy)
      this.#sql.run("DELETE FROM outbox WHERE id IN (SELECT value FROM json_each(?))", JSON.stringify([...this.#sent]));
    this.#sent.clear();
  }

  #waiting(columns: string, condition = "1"): Message[] {
    const gone = JSON.stringify([...this.#sent, ...this.#inFlight]);
    const query = `SELECT ${columns} FROM outbox WHERE ${condition} AND id NOT IN (SELECT value FROM json_each(?)) ORDER BY serial LIMIT ?`;
    return this.#sql.all<Message>(query, gone, limits.callItems);
  }

  /** When there is something to send. */
  next(): number {
    return Math.min(...this.#waiting("key, due").map((m) => (m.key === fallbackWakeKey ? m.due : 0)));
  }

  async #try(runner: string, m: Message): Promise<void> {
    this.#inFlight.add(m.id);
    const failed = (error: unknown): Outcome[] => [{ id: m.id, error: reason(error) }];
    const [{ retryIn, error }] = await objects
      .runner(this.#env, runner)
      .deliver("", [{ ...m, attempt: 1 }])
      .catch(failed);
    this.#inFlight.delete(m.id);
    if (retryIn === undefined && error === undefined) this.#sent.add(m.id);
    else
      this.#sql.run(
        "UPDATE outbox SET attempt = 1, due = ? WHERE run = ? AND key = ?",
        Date.now() + (retryIn ?? 0.25) * 1000,
        m.run,
        m.key,
      );
  }

  async feed(): Promise<void> {
    if (this.#feeding) return;
    this.#feeding = true;
    try {
      const layout = await layoutOf(this.#env);
      for (;;) {
        if (this.#sent.size >= limits.callItems) this.tidy();
        const now = Date.now();
        const due = this.#waiting("*", `(key != '${fallbackWakeKey}' OR due <= ${now})`);
        if (due.length === 0) return;
        const { plain = [], waiting = [] } = Object.groupBy(due, (m) =>
          m.key === m.id && !m.step && m.attempt === 0 && m.due <= now ? "plain" : "waiting",
        );
        for (const m of plain) this.#tried(this.#try(layout.store(m.run), m));
        const failures: unknown[] = [];
        await each([...Map.groupBy(waiting, (m) => layout.queue(m.run, m.step))], async ([shard, messages]) => {
          try {
            await objects
              .queue(this.#env, shard)
              .enqueue(messages.map((m) => (m.key === fallbackWakeKey ? { ...m, key: m.id } : m)));
            for (const m of messages) this.#sent.add(m.id);
          } catch (error) {
            failures.push(error);
            for (const m of messages)
              this.#sql.run("UPDATE outbox SET attempt = 1 WHERE run = ? AND key = ?", m.run, m.key);
          }
        });
        if (failures.length > 0) throw failures[0];
      }
    } finally {
      this.#feeding = false;
    }
  }
}
