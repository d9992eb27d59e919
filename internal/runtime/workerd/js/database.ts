// A D1 database: workerd's engine, with what imports, exports and restores need of it.
// internal/control/databases is the other side of those.

import { WorkerEntrypoint } from "cloudflare:workers";
import Binding, { D1Database as Engine } from "d1.js";
import { type DumpOptions, dump, planDump, quoteName } from "./dump";
import { type Inspected, inspect, type Statement } from "./inspect";

interface Env {
  DATABASE: DurableObjectNamespace<D1Database>;
}

/** The error for a query that has not run, and may be sent again. */
const held = "The database is being imported into or restored. Try again when that is done.";
/** How long such a query waits. */
const patience = 30_000;

/** Statements for one transaction. A parameter is text, or a blob in base64. */
interface Batch {
  statements?: { sql: string; params?: ({ text: string } | { blob: string })[] }[];
  /** Keeps foreign keys from being checked, and from acting. */
  withoutKeys?: boolean;
  /** Fails the transaction unless all foreign keys hold at its end. */
  checkKeys?: boolean;
}

/** What the node adds to the props of a call: whose rows are counted, and the error for growth if there is no space. */
interface Terms {
  meter: string;
  refusal?: string;
}

type Answer = ReturnType<Engine["run"]>;

const messageOf = (error: unknown): string => String((error as Error)?.message ?? error);

export class D1Database extends Engine {
  /** The open end of the response to a hold. While there is one, no query runs. */
  #hold?: WritableStreamDefaultWriter<Uint8Array>;
  #loading = false;

  runFor(terms: Terms, ...queries: unknown[]): unknown {
    return this.#onTerms(terms, () => super.run(...queries));
  }

  /** Returns a statement's error, so that what it throws is a fault of the call, after which the statements may have run. */
  inspectFor(terms: Terms, statements: Statement[]): Inspected[] | { error: string } {
    const { storage } = this.ctx;
    const run = () => ({ results: storage.transactionSync(() => inspect(storage.sql, statements)) });
    try {
      return this.#onTerms(terms, run).results;
    } catch (error) {
      if (messageOf(error) === held) throw error;
      return { error: messageOf(error) };
    }
  }

  /** Runs a call's statements, and tells the node of their rows. */
  #onTerms<A extends Answer>({ meter, refusal }: Terms, run: () => A): A {
    if (this.#hold || this.#loading) throw new Error(held);
    const answer = refusal ? this.#runWithoutGrowing(refusal, run) : run();
    const queried = { meter, statements: answer.results.length, rowsRead: 0, rowsWritten: 0 };
    for (const { meta } of answer.results) {
      queried.rowsRead += meta.rows_read;
      queried.rowsWritten += meta.rows_written;
    }
    // A control line, as in invocation.ts, which this bundle cannot import.
    console.log(`hearth-control ${JSON.stringify({ queried })}`);
    return answer;
  }

  #runWithoutGrowing<A>(refusal: string, run: () => A): A {
    const { storage } = this.ctx;
    const before = storage.sql.databaseSize;
    return storage.transactionSync(() => {
      const answer = run();
      if (storage.sql.databaseSize > before) throw new Error(refusal);
      return answer;
    });
  }

  /** The bytes that are in use. */
  size(): number {
    return this.ctx.storage.sql.databaseSize;
  }

  /** Ends with an error, as only an abort closes a database while its host is awake. */
  async destroy(): Promise<void> {
    await this.ctx.storage.deleteAll();
    await this.ctx.storage.sync();
    this.ctx.abort();
  }

  override async fetch(request: Request): Promise<Response> {
    const { sql } = this.ctx.storage;
    const body = await request.json();
    switch (new URL(request.url).pathname) {
      case "/hold":
        return this.#beginHold();
      case "/release":
        await this.#reopen();
        return Response.json({});
      case "/load":
        return Response.json(await this.#load(body as Batch));
      case "/check":
        planDump(sql, body as DumpOptions);
        return Response.json({});
      default:
        return new Response(streamOf(dump(sql, body as DumpOptions)));
    }
  }

  /** The hold lasts until it is released, or its response can no longer be written. */
  #beginHold(): Response {
    if (this.#hold) throw new Error(held);
    const { readable, writable } = new IdentityTransformStream();
    const hold = writable.getWriter();
    this.#hold = hold;
    const beat = async () => {
      for (;;) {
        await hold.write(new Uint8Array(1));
        await scheduler.wait(1000);
      }
    };
    beat().catch(() => this.#reopen());
    return new Response(readable);
  }

  /** The holder may have changed the object in the store, so the next query must open it from there. */
  async #reopen(): Promise<void> {
    if (!this.#hold) return;
    await this.#hold.close().catch(() => {});
    this.ctx.abort(held);
  }

  async #load({ statements = [], withoutKeys, checkKeys }: Batch): Promise<object> {
    if (this.#hold || this.#loading) throw new Error(held);
    const { storage } = this.ctx;
    const meta = { rows_read: 0, rows_written: 0 };
    let running: number | undefined;
    this.#loading = true;
    try {
      await this.#enforceKeys(!withoutKeys);
      storage.transactionSync(() => {
        storage.sql.exec("PRAGMA defer_foreign_keys = TRUE");
        for (const [i, { sql, params = [] }] of statements.entries()) {
          running = i;
          const values = params.map((p) => ("blob" in p ? Uint8Array.fromBase64(p.blob).buffer : p.text));
          const cursor = storage.sql.exec(sql, ...values);
          for (const _ of cursor.raw());
          meta.rows_read += cursor.rowsRead;
          meta.rows_written += cursor.rowsWritten;
        }
        running = undefined;
        if (checkKeys) this.#checkKeys();
      });
      return { ...meta, size_after: storage.sql.databaseSize };
    } catch (error) {
      return { error: messageOf(error), statement: running };
    } finally {
      await this.#enforceKeys(true);
      this.#loading = false;
    }
  }

  /** SQLite ignores the pragma inside a transaction, and workerd keeps one open after each write. */
  async #enforceKeys(on: boolean): Promise<void> {
    await this.ctx.storage.sync();
    this.ctx.storage.sql.exec(`PRAGMA foreign_keys = ${on ? "ON" : "OFF"}`);
  }

  #checkKeys(): void {
    const { sql } = this.ctx.storage;
    const children = "SELECT name FROM sqlite_schema WHERE type = 'table' AND sql LIKE '%REFERENCES%'";
    for (const { name } of sql.exec<{ name: string }>(children).toArray()) {
      const broken = sql.exec(`PRAGMA foreign_key_check(${quoteName(name)})`).next().value;
      if (broken)
        throw new Error(`FOREIGN KEY constraint failed: a row of ${name} refers to one that ${broken.parent} lacks`);
    }
  }
}

/** Makes lines only as fast as they are read. */
function streamOf(lines: Iterator<string>): ReadableStream<Uint8Array> {
  const encoder = new TextEncoder();
  return new ReadableStream({
    pull(controller) {
      let text = "";
      let line = lines.next();
      for (; !line.done; line = lines.next()) {
        text += `${line.value}\n`;
        if (text.length > 256 * 1024) break;
      }
      if (text) controller.enqueue(encoder.encode(text));
      if (line.done) controller.close();
    },
  });
}

/** Makes a call, and again for as long as the database is held. */
async function whenNotHeld<T>(call: () => T): Promise<Awaited<T>> {
  const began = Date.now();
  for (let pause = 20; ; pause = Math.min(2 * pause, 1000)) {
    try {
      return await call();
    } catch (error) {
      if (messageOf(error) !== held || Date.now() - began > patience) throw error;
    }
    await scheduler.wait(pause);
  }
}

/** The way in for the queries of a Worker's binding and of the API. */
export class D1 extends Binding<Terms & { database: string }> {
  readonly #databases: Env["DATABASE"];

  constructor(ctx: ExecutionContext<Terms>, env: Env) {
    const get = (id: DurableObjectId) => ({
      dump: (...options: unknown[]) => env.DATABASE.get(id).dump(...options),
      run: (...queries: unknown[]) => whenNotHeld(() => env.DATABASE.get(id).runFor(ctx.props, ...queries)),
    });
    super(ctx, { DATABASE: { idFromName: (name: string) => env.DATABASE.idFromName(name), get } });
    this.#databases = env.DATABASE;
  }

  override fetch(request: Request): Promise<Response> {
    return request.url.endsWith("/inspect") ? this.#inspect(request) : super.fetch(request);
  }

  async #inspect(request: Request): Promise<Response> {
    const { props } = this.ctx;
    const statements = await request.json<Statement[]>();
    const database = () => this.#databases.getByName(props.database) as unknown as D1Database;
    try {
      return Response.json(await whenNotHeld(() => database().inspectFor(props, statements)));
    } catch (error) {
      const reason = messageOf(error) === held ? held : "the database did not answer";
      return new Response(null, { status: 503, statusText: reason });
    }
  }
}

/** The way in for the node. A failure has the status 409, and its message as the body. */
export class DatabaseAdmin extends WorkerEntrypoint<Env, { database: string }> {
  override async fetch(request: Request): Promise<Response> {
    const database = this.env.DATABASE.getByName(this.ctx.props.database);
    try {
      if (!request.url.endsWith("/destroy")) return await database.fetch(request);
      await database.destroy().catch(() => {});
      return Response.json({});
    } catch (error) {
      return new Response(messageOf(error), { status: 409 });
    }
  }
}
