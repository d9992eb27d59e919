// What the objects with tables share: a versioned schema, and for some a clock.

import { DurableObject } from "cloudflare:workers";
import { reason } from "../protocol.ts";
import type { Env } from "./env.ts";
import { permanent } from "./errors.ts";

const format = 1;

/** Work that a crash has lost is found again within this time. Setting an alarm costs a write, so it is long. */
export const watchdogMs = 20_000;

export class Sql {
  readonly #sql: SqlStorage;

  constructor(sql: SqlStorage) {
    this.#sql = sql;
  }

  /** Yields rows as they are read. It must be read to its end, or the query must have a limit. */
  *rows<T>(query: string, ...values: unknown[]): Generator<T> {
    for (const row of this.#sql.exec<Record<string, SqlStorageValue | Uint8Array> & never>(query, ...values)) {
      const columns: Record<string, unknown> = row;
      for (const name in columns) {
        if (columns[name] instanceof ArrayBuffer) columns[name] = new Uint8Array(columns[name]);
      }
      yield row;
    }
  }

  all<T>(query: string, ...values: unknown[]): T[] {
    return [...this.rows<T>(query, ...values)];
  }

  one<T>(query: string, ...values: unknown[]): T | undefined {
    return this.all<T>(query, ...values)[0];
  }

  run(query: string, ...values: unknown[]): void {
    this.#sql.exec(query, ...values);
  }
}

export abstract class Shard extends DurableObject<Env> {
  protected readonly sql = new Sql(this.ctx.storage.sql);

  constructor(ctx: DurableObjectState, env: Env, schema: string) {
    super(ctx, env);
    const found = ctx.storage.kv.get<number>("format");
    if (found === undefined) {
      this.sql.run(schema);
      ctx.storage.kv.put("format", format);
    } else if (found > format) {
      throw permanent(`This object has format ${found}, and this World reads ${format}. Install the newer World again`);
    }
  }
}

/** Works by timers, which are prompt and free, with an alarm behind them. */
export abstract class TimedShard extends Shard {
  #alarmAt = Infinity;
  #timerAt = Infinity;
  #timer?: ReturnType<typeof setTimeout>;

  constructor(ctx: DurableObjectState, env: Env, schema: string) {
    super(ctx, env, schema);
    ctx.blockConcurrencyWhile(async () => {
      this.#alarmAt = (await ctx.storage.getAlarm()) ?? Infinity;
    });
  }

  /** Does what is due, and calls wakeAt for the rest. */
  protected abstract work(): Promise<void>;

  /** The alarm commits with the writes that it is for. */
  protected wakeAt(time: number): void {
    const now = Date.now();
    this.guard(time);
    if (time >= this.#timerAt || time > now + watchdogMs) return;
    clearTimeout(this.#timer);
    this.#timerAt = time;
    this.#timer = setTimeout(() => {
      this.#timerAt = Infinity;
      this.ctx.waitUntil(this.#work());
    }, time - now);
  }

  /** Sets only the alarm. */
  protected guard(time = 0): void {
    const at = Math.max(time, Date.now() + watchdogMs);
    if (at >= this.#alarmAt) return;
    this.#alarmAt = at;
    this.ctx.storage.setAlarm(at);
  }

  async #work(): Promise<void> {
    try {
      await this.work();
    } catch (error) {
      console.warn(`${this.ctx.id.name} will try again: ${reason(error)}`);
      this.wakeAt(Date.now() + 1000);
    }
  }

  override async alarm(): Promise<void> {
    this.#alarmAt = Infinity;
    await this.#work();
  }

  /** For the cron trigger, in case an alarm was lost. */
  async sweep(): Promise<void> {
    const at = await this.ctx.storage.getAlarm();
    this.#alarmAt = at !== null && at > Date.now() ? at : Infinity;
    await this.#work();
  }
}
