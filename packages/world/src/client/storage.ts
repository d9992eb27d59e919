// The contract's Storage.

import { HookNotFoundError, TooEarlyError, WorkflowRunNotFoundError, WorkflowWorldError } from "@workflow/errors";
import type { BatchEventRequest, CreateEventParams, ListEventsParams, Storage } from "@workflow/world";
import { base32 } from "../epochs.ts";
import type { Event, Head, RunFields } from "../model.ts";
import {
  type AfterDrafts,
  decode,
  encode,
  eventId,
  limits,
  type Operations,
  type Page,
  type Paging,
  pause,
  type Resolve,
  reason,
} from "../protocol.ts";
import { type Connection, statuses } from "./connection.ts";
import { delivering } from "./deliveries.ts";
import { markCutOff, runsOnce } from "./once.ts";
import { mapSome, Packer } from "./packing.ts";

type Params = { resolveData?: Resolve };
type ListParams = Params & { pagination?: Paging };

/** A replay costs time for each step that is pending. With more than these, it waits for events to gather. */
const manyPending = 500;
const gatherMsPerStep = 1;
const maxGatherMs = 30_000;

/** How often, and how long apart, a token is looked up while it changes hands. */
const maxTokenTries = 100;
const tokenPauseMs = 50;

/** Makes a call that depends on the events that the present delivery has seen. */
async function afterDrafts<T>(runId: string, call: (after: AfterDrafts) => Promise<T>): Promise<T> {
  const delivery = delivering.getStore();
  if (delivery?.runId !== runId || delivery.drafts.size === 0) return call({});
  const drafts = [...delivery.drafts].sort((a, b) => a.slot - b.slot);
  const result = await call({ drafts });
  for (const draft of drafts) delivery.drafts.delete(draft);
  return result;
}

export function newUlid(): string {
  const time = Array.from({ length: 10 }, (_, i) => Math.floor(Date.now() / 32 ** (9 - i)) % 32);
  return [...time, ...crypto.getRandomValues(new Uint8Array(16))].map((digit) => base32[digit % 32]).join("");
}

const orNull = <T>(missing: { is(error: unknown): boolean }, found: Promise<T>) =>
  found.catch((error) => {
    if (missing.is(error)) return null;
    throw error;
  });

export function createStorage(connection: Connection): Storage {
  const packer = (runId: string) => new Packer(connection, runId);

  const getRun = async (id: string, params?: Params) =>
    packer(id).entity(await connection.run(id, "run", { resolve: params?.resolveData }, 3 * limits.inlineBytes));

  const getEntity = async (runId: string, kind: "step" | "hook", id: string, params?: Params) =>
    packer(runId).entity(
      await connection.run(runId, "entity", { kind, id, resolve: params?.resolveData }, 3 * limits.inlineBytes),
    );

  async function listEntities(runId: string, kind: "step" | "hook", params: ListParams) {
    const page = await connection.alone(runId, "entities", { kind, resolve: params.resolveData, ...params.pagination });
    return { ...page, data: await mapSome(page.data, (entity) => packer(runId).entity(entity)) };
  }

  async function create(runId: string | null, event: Head, params?: CreateEventParams) {
    const id = runId || `wrun_${newUlid()}`;
    const item = await packer(id).append(event, params);
    const pages = item.sinceCursor || item.preload ? limits.pageBytes : 0;
    const bytes =
      pages +
      (event.eventType === "step_created"
        ? (item.payload?.length ?? 0)
        : limits.inlineBytes / 4 + (item.payload?.length ?? 0));
    const delivery = delivering.getStore();
    const wantsDrafts = process.env.WORKFLOW_HEARTH_DRAFTS !== "0";
    const startsStep = delivery?.runId === id && event.eventType === "step_started";
    if (wantsDrafts && startsStep && !runsOnce(event.eventData?.stepName)) item.mayDraft = true;
    try {
      const { draftedAt, ...reply } = await afterDrafts(id, (after) =>
        // Taking a token waits for its holder's creation to commit. In the same call, that would wait in turn.
        event.eventData?.force
          ? connection.alone(id, "append", { ...item, ...after })
          : connection.run(
              id,
              "append",
              { ...item, ...after },
              bytes + (after.drafts?.length ?? 0) * limits.inlineBytes,
            ),
      );
      if (draftedAt && reply.slot) delivery?.drafts.add({ item, slot: reply.slot, at: draftedAt });
      const result = await packer(id).appended(event, item, reply, params?.resolveData);
      if (event.eventType === "step_started") markCutOff(result.step);
      return result;
    } finally {
      if (delivery?.step && delivery.step === event.correlationId) delivery.wroteStep = true;
    }
  }

  async function eventPage(runId: string, args: Operations["events"][0]) {
    const delivery = delivering.getStore();
    const own = delivery?.runId === runId && args.resolve !== "none" && args.sortOrder === "asc" && !args.correlationId;
    const after =
      own && delivery.step && delivery.wroteStep && !args.cursor
        ? { step: delivery.step, message: delivery.id }
        : undefined;
    const page = await afterDrafts(runId, (drafts) =>
      connection.run(runId, "events", { ...args, after, ...drafts }, after ? limits.inlineBytes : limits.pageBytes),
    );
    if (own && args.cursor && args.limit && !page.hasMore) {
      const gather = page.pending > manyPending && page.data.length > 0 && !delivery.gathered;
      delivery.gathered = page.data.length > 0;
      const until = Date.now() + Math.min(page.pending * gatherMsPerStep, maxGatherMs);
      for (let { pending } = page; gather && pending > manyPending && Date.now() < until; ) {
        await pause(100);
        ({ pending } = await connection.run(runId, "events", { limit: 1, resolve: "none" }));
      }
    }
    return packer(runId).events(page);
  }

  /** Without a limit, it returns every event, a page for each call. */
  async function listEvents({
    runId,
    pagination,
    resolveData,
    correlationId,
  }: ListEventsParams & { correlationId?: string }) {
    const all: Page<Event> = { data: [], cursor: null, hasMore: true };
    while (all.hasMore) {
      const page = await eventPage(runId, {
        ...pagination,
        cursor: all.cursor ?? pagination?.cursor,
        resolve: resolveData,
        correlationId,
      });
      all.data.push(...page.data);
      all.cursor = page.cursor ?? all.cursor;
      all.hasMore = page.hasMore;
      if (pagination?.limit) break;
    }
    return all;
  }

  async function cancel(runId: string, cancelReason?: string) {
    try {
      const { status } = await getRun(runId, { resolveData: "none" });
      if (status === "cancelled") return { runId, outcome: "already_cancelled" };
      if (status === "completed" || status === "failed") return { runId, outcome: "not_cancellable", status };
      await create(runId, { eventType: "run_cancelled", eventData: { cancelReason } });
      return { runId, outcome: "cancelled" };
    } catch (error) {
      if (WorkflowRunNotFoundError.is(error)) return { runId, outcome: "not_found" };
      return { runId, outcome: "failed", code: reason(error), retryable: true };
    }
  }

  const runs = {
    get: getRun,
    getMany: (ids: string[], params?: Params) =>
      mapSome(ids, (id) => orNull(WorkflowRunNotFoundError, getRun(id, params))),
    async waitForTerminalStatus(id: string, params: Params & { timeoutMs?: number; signal?: AbortSignal } = {}) {
      const args = { resolve: params.resolveData, waitMs: params.timeoutMs ?? limits.longPollMs };
      const run = await connection.alone(id, "run", args, params.signal).catch((error) => {
        if (!params.signal?.aborted) throw error;
      });
      return run ? packer(id).entity(run) : getRun(id, params);
    },
    async list({
      workflowName,
      status,
      pagination,
      resolveData,
    }: ListParams & { workflowName?: string; status?: string | string[] } = {}) {
      const page = await connection.ask<Page<RunFields>>("runs", {
        workflowName,
        status: status && [status].flat(),
        ...pagination,
      });
      if (resolveData === "none") return page;
      return { ...page, data: (await runs.getMany(page.data.map((run) => run.runId))).filter(Boolean) };
    },
    async experimentalSetAttributes(
      runId: string,
      changes: Operations["attributes"][0]["changes"],
      options?: { allowReservedAttributes?: boolean },
    ) {
      return {
        attributes: await connection.run(runId, "attributes", { changes, reserved: options?.allowReservedAttributes }),
      };
    },
    async cancelMany({ runIds, cancelReason }: { runIds: string[]; cancelReason?: string }) {
      const results = await mapSome(runIds, (id) => cancel(id, cancelReason));
      const count = (outcome: string) => results.filter((result) => result.outcome === outcome).length;
      const summary = {
        ...{ requested: runIds.length, cancelled: count("cancelled"), alreadyCancelled: count("already_cancelled") },
        ...{ notCancellable: count("not_cancellable"), notFound: count("not_found"), failed: count("failed") },
      };
      return { summary, results };
    },
  };

  const events = {
    create: (runId: string | null, event: Head, params?: CreateEventParams) =>
      runId && event.eventType === "step_created"
        ? connection.inTurn(runId, () => create(runId, event, params))
        : create(runId, event, params),
    async createBatch(runId: string, batch: BatchEventRequest[], params?: Params) {
      if (batch.length > limits.callItems)
        throw new WorkflowWorldError(`A batch has at most ${limits.callItems} events`, { status: 400 });
      const items = await mapSome(batch, ({ event, occurredAt }) => packer(runId).append(event, { occurredAt }));
      const bytes = items.reduce((sum, item) => sum + 2048 + 2 * (item.payload?.length ?? 0), 0);
      const outcomes = await afterDrafts(runId, (after) => connection.run(runId, "batch", { items, ...after }, bytes));
      const results = await mapSome([...outcomes.entries()], async ([i, outcome]) =>
        "failure" in outcome
          ? { status: statuses[outcome.failure], error: outcome.failure, message: outcome.message }
          : {
              status: 200,
              ...(await packer(runId).appended(batch[i].event, items[i], outcome.value, params?.resolveData)),
            },
      );
      return { results };
    },
    async get(runId: string, id: string, params?: Params) {
      const slot = Number(id.slice(5));
      const page =
        slot >= 1 && eventId(slot) === id
          ? await eventPage(runId, { cursor: eventId(slot - 1), limit: 1, resolve: params?.resolveData })
          : undefined;
      if (!page?.data[0]) throw new WorkflowWorldError(`Event "${id}" of run "${runId}" not found`, { status: 404 });
      return page.data[0];
    },
    list: listEvents,
    listByCorrelationId: listEvents,
  };

  async function indexedHooks(query: Paging & { id?: string }, params?: Params) {
    const page = await connection.ask<Page<{ id: string; run: string }>>("hooks", query);
    const found = await mapSome(page.data, ({ run, id }) =>
      orNull(HookNotFoundError, getEntity(run, "hook", id, params)),
    );
    return { ...page, data: found.filter(Boolean) };
  }

  const hooks = {
    async get(id: string, params?: Params) {
      // Only the index knows a hook's run, and it hears of a new hook a moment later.
      for (let tries = 0; tries < 6; tries++) {
        if (tries > 0) await pause(1000);
        const page = await indexedHooks({ id }, params);
        if (page.data[0]) return page.data[0];
        if (page.cursor) break;
      }
      throw new HookNotFoundError(id);
    },
    async getByToken(token: string, params?: Params) {
      for (let tries = 0; tries < maxTokenTries; tries++) {
        const claim = await connection.ask<{ run: string; hook: string } | null>("token", token);
        if (!claim) break;
        try {
          const args = { kind: "hook", id: claim.hook, resolve: params?.resolveData, byToken: true } as const;
          return await packer(claim.run).entity(
            await connection.run(claim.run, "entity", args, 3 * limits.inlineBytes),
          );
        } catch (error) {
          if (HookNotFoundError.is(error)) break;
          if (!TooEarlyError.is(error) && (error as Error).name !== "HookForceClaimedError") throw error;
        }
        await pause(tokenPauseMs);
      }
      throw new HookNotFoundError(token);
    },
    list: (params: ListParams & { runId?: string }) =>
      params.runId ? listEntities(params.runId, "hook", params) : indexedHooks({ ...params.pagination }, params),
  };

  const steps = {
    get: (runId: string, id: string, params?: Params) => getEntity(runId, "step", id, params),
    list: (params: ListParams & { runId: string }) => listEntities(params.runId, "step", params),
  };

  const experimental_snapshots = {
    async save(runId: string, data: Uint8Array, metadata: object) {
      // A snapshot must not hold an event that the log lacks.
      await afterDrafts(runId, async (after) => {
        if (after.drafts) await connection.run(runId, "events", { limit: 1, resolve: "none", ...after });
      });
      await connection.blob("PUT", runId, "snapshot", encode({ data, metadata }));
    },
    async load(runId: string) {
      const gone = { is: (error: unknown) => WorkflowWorldError.is(error) && error.status === 410 };
      const bytes = await orNull(gone, connection.blob("GET", runId, "snapshot"));
      return bytes && decode(bytes);
    },
    async delete(runId: string) {
      await connection.blob("DELETE", runId, "snapshot");
    },
  };

  // The contract's overloads say which fields resolveData leaves out, which these functions learn only as they run.
  return { runs, steps, events, hooks, experimental_snapshots } as unknown as Storage;
}
