// A run store: the logs, entities, streams and outbox of some runs.

import type { HookName } from "../model.ts";
import {
  type AfterDrafts,
  type Append,
  type Call,
  type Draft,
  encode,
  limits,
  type Operation,
  type Result,
} from "../protocol.ts";
import { expire, hasUnlisted, list, nextExpiry } from "./chores.ts";
import { keep, mayDraft, rehearse } from "./drafts.ts";
import type { Env } from "./env.ts";
import { decodeCall } from "./errors.ts";
import {
  append,
  changeAttributes,
  checkBatch,
  checkNewHook,
  checkNotTaken,
  openingAfter,
  yieldToken,
} from "./events.ts";
import { withHeaders } from "./headers.ts";
import type { Claimed, StoreApi, Yielded } from "./interfaces.ts";
import { objects } from "./objects.ts";
import { Outbox, outboxSchema, post, postFallbackWake } from "./outbox.ts";
import { claimToken } from "./registry.ts";
import { attempt, Refusal, Run, runSchema } from "./run.ts";
import { TimedShard } from "./shard.ts";
import { close, read, streamSchema, write } from "./streams.ts";

/** Changes gather for so long before the index hears of them. */
const listAfterMs = 3000;
/** An append that is sent again is looked for among so many of the latest events. */
const lookBack = 20_000;

/** A draft waits so long for a write that is made anyway. */
const draftMs = 1000;

const writes = new Set(["append", "batch", "queue", "attributes", "write", "close"]);

export class RunStore extends TimedShard implements StoreApi {
  readonly #outbox = new Outbox(this.sql, this.env, (attempt) =>
    this.ctx.waitUntil(attempt.then(() => this.#planFeed())),
  );
  readonly #waiters = new Map<string, Set<() => void>>();
  /** Hooks whose tokens are being claimed. */
  readonly #claiming: string[] = [];
  /** The draft of each run that has one, with the timer that writes it. */
  readonly #drafts = new Map<string, { draft: Draft; timer: ReturnType<typeof setTimeout> }>();
  readonly #changed = new Set<string>();
  #choresAt = 0;
  #doingChores = false;
  #runner?: Promise<unknown>;

  constructor(ctx: DurableObjectState, env: Env) {
    super(ctx, env, runSchema + outboxSchema + streamSchema);
  }

  /** Applies a call's operations in order, in one commit. */
  async call(runId: string, body: Uint8Array): Promise<Uint8Array> {
    const call = decodeCall(body);
    if (call.operations.length === 1) await this.#await(runId, call.operations[0]);
    const hooks = call.operations.flatMap(([name, item]) =>
      name === "append" && item.head.eventType === "hook_created" ? [item] : [],
    );
    const claiming = hooks.map((item) => `${runId} ${item.head.correlationId}`);
    this.#claiming.push(...claiming);
    try {
      const claims = new Map<Append, Claimed>();
      for (const item of hooks) {
        const check = () => attempt(() => checkNewHook(new Run(this.sql, runId), item));
        const token = check();
        const hook = { runId, hookId: item.head.correlationId ?? "" };
        const claimant = { force: item.head.eventData?.force, isNew: () => "value" in check() };
        claims.set(item, "value" in token ? await claimToken(this.env, token.value, hook, claimant) : { rival: runId });
      }
      this.#writeDraft(runId);
      return encode(this.#draft(runId, call) ?? this.#commit(runId, call, claims));
    } finally {
      for (const name of claiming) this.#claiming.splice(this.#claiming.indexOf(name), 1);
    }
  }

  /** Answers a call with a draft, if it is only the start of a step. */
  #draft(runId: string, { operations, again }: Call): Result<unknown>[] | undefined {
    const [name, item] = operations[0] ?? [];
    if (again || operations.length !== 1 || name !== "append" || !mayDraft(item) || item.drafts) return undefined;
    const answer = () => {
      const { reply, draft } = rehearse(this.sql, runId, item);
      this.#drafts.set(runId, { draft, timer: setTimeout(() => this.#writeDraft(runId), draftMs) });
      return reply;
    };
    return [attempt(answer)];
  }

  /** This comes before anything else reads or adds to the run's events. */
  #writeDraft(runId: string): void {
    const held = this.#drafts.get(runId);
    if (!held) return;
    this.#drafts.delete(runId);
    clearTimeout(held.timer);
    this.#keep(runId, [held.draft]);
  }

  #keep(runId: string, drafts: Draft[] = []): Result<void> {
    const kept = attempt(() => {
      for (const draft of drafts) this.ctx.storage.transactionSync(() => keep(this.sql, runId, draft));
    });
    if ("failure" in kept && kept.failure === "lost") this.#replay(runId);
    return kept;
  }

  /** The delivery that lost a draft cannot report its failure, and others may count on it for the step. */
  #replay(runId: string): void {
    const run = new Run(this.sql, runId);
    if (!run.record || run.finished) return;
    postFallbackWake(run);
    this.#followUp(run);
  }

  #commit(runId: string, { operations, again }: Call, claims: Map<Append, Claimed>): Result<unknown>[] {
    const kept = operations.map(([, args]) => this.#keep(runId, (args as AfterDrafts | null)?.drafts));
    const run = new Run(this.sql, runId);
    const recent = again
      ? this.sql.all<{ id: string; slot: number }>(
          "SELECT id, slot FROM events WHERE run = ? AND slot > ?",
          runId,
          run.length - lookBack,
        )
      : [];
    const stored = new Map<string, number>(recent.map((row) => [row.id, row.slot]));
    const add = (item: Append) => append(run, item, stored.get(item.id), claims.get(item));
    const perform = () =>
      operations.map((operation, i) =>
        "failure" in kept[i] ? kept[i] : attempt(() => this.#perform(run, operation, add, again)),
      );
    if (!operations.some(([name]) => writes.has(name))) return perform();

    this.#outbox.tidy();
    const results = this.ctx.storage.transactionSync(perform);
    this.#followUp(run);
    return results;
  }

  /** Sets going what a run's writes call for. */
  #followUp(run: Run): void {
    if (run.changed) this.#changed.add(run.id);
    if (run.changed || !run.record) this.#planChores();
    if (run.posted) this.wakeAt(this.#outbox.next());
    for (const wake of this.#waiters.get(run.id) ?? []) wake();
  }

  #perform(run: Run, [name, args]: Operation, add: (item: Append) => unknown, again?: boolean): unknown {
    switch (name) {
      case "append":
        return add(args);
      case "batch":
        checkBatch(args.items);
        return this.#batch(args.items, add);
      case "queue": {
        const body = withHeaders(args.body, args.headers);
        post(run, { ...args, body, due: +run.now + args.due, attempt: again ? 1 : 0 });
        return null;
      }
      case "attributes":
        run.save({ attributes: changeAttributes(run.need().fields.attributes, args) });
        return run.need().fields.attributes;
      case "run":
        return run.packRun(args.resolve);
      case "entity": {
        const found = run.get(args.kind, args.id);
        if (found && run.isVisible(found)) return run.pack(found, args.resolve);
        if (args.byToken) checkNotTaken(run, args.id);
        if (args.byToken && this.#isBeingMade(run, args.id)) throw new Refusal("early", "The hook is being created");
        throw args.kind === "hook"
          ? new Refusal("no-hook", args.id)
          : new Refusal("missing", `Step "${args.id}" not found`);
      }
      case "entities":
        return run.entities(args.kind, args, args.resolve);
      case "events": {
        const opening = args.after && openingAfter(run, args.after);
        return opening ? { ...opening, pending: 0 } : { ...run.events(args, args.resolve), pending: run.pending };
      }
      case "write":
        return write(run, args);
      case "close":
        return close(run, args.name);
      case "read":
        return read(run, args);
      case "streams":
        return run.all("stream").map(([id]) => id);
      default:
        throw new Refusal(
          "invalid",
          `This World has no operation "${name}". Install the World of the client's version`,
        );
    }
  }

  /** A step that is created and started in one batch is both, or neither. */
  #batch(items: Append[], add: (item: Append) => unknown): Result<unknown>[] {
    const refused = new Map<string | undefined, Result<unknown>>();
    return items.map((item) => {
      const result = refused.get(item.head.correlationId) ?? attempt(() => add(item));
      if ("failure" in result) refused.set(item.head.correlationId, result);
      return result;
    });
  }

  /** Holds a long poll until it has something to say. */
  async #await(runId: string, [name, args]: Operation): Promise<void> {
    if ((name !== "run" && name !== "read") || !args.waitMs) return;
    const ready = () => {
      const run = new Run(this.sql, runId);
      if (name === "run") return !run.record || run.finished;
      const stream = attempt(() => read(run, { name: args.name }));
      return !("value" in stream) || stream.value.done || stream.value.count > (args.from ?? 0);
    };
    if (ready()) return;
    const { promise, resolve } = Promise.withResolvers<void>();
    const timer = setTimeout(resolve, Math.min(args.waitMs, limits.longPollMs));
    const check = () => ready() && resolve();
    const waiters = this.#waiters.get(runId) ?? new Set();
    this.#waiters.set(runId, waiters.add(check));
    await promise;
    clearTimeout(timer);
    waiters.delete(check);
    if (waiters.size === 0) this.#waiters.delete(runId);
  }

  /** Whether a hook has its token, or is about to. */
  holds(runId: string, hookId: string): boolean {
    const run = new Run(this.sql, runId);
    const hook = run.get("hook", hookId);
    return hook ? run.isLive(hook) : this.#isBeingMade(run, hookId);
  }

  #isBeingMade(run: Run, hookId: string): boolean {
    return !run.finished && !run.get("made", hookId) && this.#claiming.includes(`${run.id} ${hookId}`);
  }

  yieldToken({ runId, hookId }: HookName, to: HookName): Yielded {
    this.#writeDraft(runId);
    const run = new Run(this.sql, runId);
    if (this.#isBeingMade(run, hookId)) return "busy";
    const yielded = this.ctx.storage.transactionSync(() => yieldToken(run, hookId, to));
    this.#followUp(run);
    return yielded;
  }

  isOver(runId: string): boolean {
    return new Run(this.sql, runId).finished;
  }

  /** The deployments that have runs which are not finished. */
  deployments(): string[] {
    return this.sql
      .all<{ deployment: string }>("SELECT DISTINCT deployment FROM runs WHERE finished IS NULL")
      .map((row) => row.deployment);
  }

  #planChores(): void {
    this.#choresAt ||= Date.now() + listAfterMs;
    this.wakeAt(this.#choresAt);
  }

  protected async work(): Promise<void> {
    if (this.#choresAt > Date.now()) this.wakeAt(this.#choresAt);
    else this.ctx.waitUntil(this.#chores());
    if (this.#outbox.next() <= Date.now()) {
      this.guard();
      this.#runner ??= objects
        .runner(this.env, this.ctx.id.name ?? "")
        .touch()
        .catch(() => {});
      await this.#runner;
      await this.#outbox.feed();
    }
    this.#planFeed();
  }

  #planFeed(): void {
    if (this.#outbox.awaiting) this.guard();
    if (this.#outbox.untidy) this.#planChores();
    this.wakeAt(Math.max(this.#outbox.next(), Date.now() + 100));
  }

  async #chores(): Promise<void> {
    if (this.#doingChores) return this.wakeAt(Date.now() + listAfterMs);
    this.#doingChores = true;
    this.#choresAt = 0;
    try {
      if (hasUnlisted(this.sql)) this.guard();
      await list(this.sql, this.env, this.#changed);
      this.#outbox.tidy();
      await expire(this.sql, this.env);
    } catch (error) {
      console.warn(`${this.ctx.id.name} will try again: ${error}`);
    } finally {
      this.#doingChores = false;
    }
    if (hasUnlisted(this.sql)) this.#planChores();
    this.wakeAt(Math.max(nextExpiry(this.sql, this.env), Date.now() + listAfterMs));
  }
}
