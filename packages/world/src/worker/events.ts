// The rules of the event log: which event may follow what, and what it changes.

import {
  applyAttributeChanges,
  purgesUserDataOnFinish,
  validateAttributeChanges,
} from "@workflow/world/attributes-validation";
import { maxSkewMs, timeOf } from "../epochs.ts";
import {
  type EventData,
  type HookFields,
  type HookName,
  isFinished,
  type RunFields,
  type Status,
  type StepFields,
  type WaitFields,
} from "../model.ts";
import { type Append, type Appended, eventId, limits, type Operations, reason } from "../protocol.ts";
import { type HookEntity, type RunEntity, retainsToken, type StepEntity } from "./entities.ts";
import type { Claimed, Yielded } from "./interfaces.ts";
import { cancelFallbackWake, postFallbackWake } from "./outbox.ts";
import { checkName, Refusal, type Run } from "./run.ts";

/** A reply has at most so many events that the writer did not ask for. Without them it lists. */
const maxReported = 100;
const maxPastMs = 24 * 3600_000;
const maxTokenRetentionDays = 365;

/** The first version of the SDK's protocol whose runs understand that a hook's token was taken. */
const knowsForcedClaims = 8;

/** claimed is given for a new hook. */
type Rule = (run: Run, item: Append, data: EventData, claimed?: Claimed) => Appended;

const conflict = (message: string) => new Refusal("conflict", message);
const idOf = (item: Append) => checkName("correlationId", item.head.correlationId);

function whileOpen(run: Run, failure: "conflict" | "expired" = "conflict"): RunEntity {
  const record = run.need();
  if (run.finished) throw new Refusal(failure, `Workflow run "${run.id}" is already ${record.fields.status}`);
  return record;
}

export function changeAttributes(existing: Record<string, string>, { changes, reserved }: Operations["attributes"][0]) {
  try {
    validateAttributeChanges(changes, { existingKeys: Object.keys(existing), allowReservedAttributes: reserved });
  } catch (error) {
    throw new Refusal("invalid", reason(error));
  }
  return applyAttributeChanges(existing, changes);
}

function create(run: Run, item: Append, data: EventData): Appended {
  if (run.record) throw conflict(`Workflow run "${run.id}" already exists`);
  const age = +run.now - (timeOf(run.id) ?? Number.NaN);
  if (!(age >= -maxSkewMs && age <= maxPastMs)) {
    throw new Refusal(
      "invalid",
      `A new run's id must be "wrun_" and a ULID from the last day, at most ${maxSkewMs / 1000} s ahead. Check the clock`,
    );
  }
  const changes = Object.entries(data.attributes ?? {}).map(([key, value]) => ({ key, value }));
  const fields: RunFields = {
    runId: run.id,
    status: "pending",
    deploymentId: checkName("deploymentId", data.deploymentId),
    workflowName: checkName("workflowName", data.workflowName),
    specVersion: item.head.specVersion,
    executionContext: data.executionContext,
    encryptionPublicKey: data.encryptionPublicKey,
    attributes: changeAttributes({}, { changes, reserved: data.allowReservedAttributes }),
    createdAt: run.now,
  };
  run.record = { fields, slots: { input: 1 }, notes: { prefix: item.prefix, dynamic: item.code !== undefined } };
  if (item.code) run.put("code", "", item.code);
  run.save();
  const own = item.head.eventType === "run_created";
  // The SDK sends the start message beside this event, and it may have come first.
  if (own && !run.sql.one("SELECT 1 FROM outbox WHERE run = ?", run.id)) postFallbackWake(run);
  return run.add(own ? item.id : null, { ...item.head, eventType: "run_created" }, item.payload);
}

function dropHook(run: Run, hook: HookEntity): void {
  run.delete("hook", hook.fields.hookId);
  run.put("release", hook.fields.hookId, hook.fields.token);
}

function finish(status: Status, field?: string): Rule {
  return (run, item, data) => {
    const { end } = run.need().notes;
    const cancelledAgain = status === "cancelled" && run.need().fields.status === "cancelled";
    if (cancelledAgain && end) return run.event(end);
    const { fields, slots, notes } = whileOpen(run);
    const event = run.add(item.id, item.head, item.payload);
    if (field) slots[field] = event.slot;
    notes.end = event.slot;
    for (const [, hook] of run.all("hook")) {
      if (retainsToken(hook, run.now)) {
        notes.keepUntil = Math.max(notes.keepUntil ?? 0, Number(hook.fields.tokenRetentionUntil));
      } else {
        dropHook(run, hook);
      }
    }
    if (purgesUserDataOnFinish(fields.attributes)) {
      notes.purged = true;
      fields.expiredAt = run.now;
      run.sql.run("UPDATE events SET payload = NULL WHERE run = ?", run.id);
      run.sql.run("DELETE FROM segments WHERE run = ?", run.id);
      run.delete("code", "");
    }
    run.sql.run("DELETE FROM outbox WHERE run = ?", run.id);
    run.save({ status, completedAt: run.now, errorCode: data.errorCode });
    return event;
  };
}

function createStep(run: Run, item: Append, data: EventData): Appended & { entity: StepEntity } {
  const stepId = idOf(item);
  const stepName = checkName("stepName", data.stepName);
  whileOpen(run);
  if (run.get("step", stepId)) throw conflict(`Step "${stepId}" already created`);
  run.pending++;
  const own = item.head.eventType === "step_created";
  const head = own ? item.head : { ...item.head, eventType: "step_created", eventData: { stepName } };
  const event = run.add(own ? item.id : null, head, item.payload);
  const times = { createdAt: run.now, updatedAt: run.now };
  const fields: StepFields = {
    runId: run.id,
    stepId,
    stepName,
    status: "pending",
    attempt: 0,
    specVersion: head.specVersion,
    ...times,
  };
  return { ...event, entity: { fields, slots: { input: event.slot }, notes: {} } };
}

function openStep(run: Run, item: Append): StepEntity {
  const step = run.get("step", idOf(item));
  if (!step) throw new Refusal("missing", `Step "${idOf(item)}" not found`);
  if (isFinished(step.fields.status)) throw conflict(`Step "${idOf(item)}" is already ${step.fields.status}`);
  // A step that was running when its run ended may still end.
  if (step.fields.status !== "running" || item.head.eventType === "step_started") whileOpen(run, "expired");
  return step;
}

function saveStep(
  run: Run,
  step: StepEntity,
  changes: Partial<StepFields>,
  resolve: "all" | "none" = "none",
): Appended {
  Object.assign(step.fields, changes, { updatedAt: run.now });
  run.put("step", step.fields.stepId, step);
  return { step: resolve === "all" ? run.pack(step) : [step.fields, {}] };
}

function endStep(status: Status, field: string): Rule {
  return (run, item) => {
    const step = openStep(run, item);
    run.pending--;
    step.notes.last = run.pending === 0;
    const event = run.add(item.id, item.head, item.payload);
    step.slots[field] = event.slot;
    return { ...event, ...saveStep(run, step, { status, completedAt: run.now }) };
  };
}

/** Refuses what would be refused whoever has the token, so that no claim is made for it. */
export function checkNewHook(run: Run, item: Append): string {
  whileOpen(run);
  if (run.get("made", idOf(item))) throw conflict(`Hook "${idOf(item)}" already created`);
  if (Number(item.head.eventData?.tokenRetentionUntil) > +run.now + maxTokenRetentionDays * 86_400_000) {
    throw new Refusal("invalid", `A hook's token can be kept for at most ${maxTokenRetentionDays} days`);
  }
  return checkName("A hook's token", item.head.eventData?.token);
}

function liveHook(run: Run, item: Append): HookEntity {
  const hook = run.get("hook", idOf(item));
  if (!hook || !run.isLive(hook)) throw new Refusal("no-hook", idOf(item));
  return hook;
}

/** Sends a payload's writer on to the hook that has taken the token, if one has. */
export function checkNotTaken(run: Run, hookId: string): void {
  const taken = run.get("taken", hookId);
  if (taken) throw new Refusal("no-hook", taken.token, { takenBy: taken.by });
}

/**
 * Ends a hook, for another that takes its token by force. Whoever asks again gets the same answer,
 * since of two that take a token at once, the second to ask may be the first to have it.
 */
export function yieldToken(run: Run, hookId: string, to: HookName): Yielded {
  if (!run.record) return "free";
  const { workflowName, deploymentId, specVersion = 0 } = run.record.fields;
  const from = { runId: run.id, hookId, workflowName, deploymentId, runSpecVersion: specVersion };
  if (run.get("taken", hookId)) return from;
  const hook = run.get("hook", hookId);
  if (!hook || !run.isLive(hook)) return "free";
  const { token } = hook.fields;
  if (!run.finished) {
    if (specVersion < knowsForcedClaims) return "too old";
    run.add(null, { eventType: "hook_disposed", correlationId: hookId, eventData: { token, forceClaimedBy: to } });
    postFallbackWake(run);
  }
  // The claim is not released: until the other hook replaces it, it tells a payload's writer to wait.
  run.delete("hook", hookId);
  run.put("taken", hookId, { token, by: to });
  run.save();
  return from;
}

const rules: Record<string, Rule> = {
  run_created: create,
  run_started(run, item, data) {
    if (!run.record && data.deploymentId) create(run, item, data);
    if (whileOpen(run, "expired").fields.status === "running") return {};
    cancelFallbackWake(run);
    run.save({ status: "running", startedAt: run.now });
    return run.add(item.id, { ...item.head, eventData: undefined });
  },
  run_completed: finish("completed", "output"),
  run_failed: finish("failed", "error"),
  run_cancelled: finish("cancelled"),

  attr_set(run, item, data) {
    const once = data.writer?.type === "workflow" && item.head.correlationId;
    const existing = whileOpen(run).fields.attributes;
    if (once && run.get("made", once)) throw conflict(`Attribute event "${once}" already exists`);
    const { changes, allowReservedAttributes: reserved } = data;
    if (!changes) throw new Refusal("invalid", "An attr_set event needs a list of changes");
    run.save({ attributes: changeAttributes(existing, { changes, reserved }) });
    if (once) run.put("made", once, true);
    return run.add(item.id, item.head);
  },

  step_created(run, item, data) {
    const { entity, ...event } = createStep(run, item, data);
    return { ...event, ...saveStep(run, entity, {}) };
  },
  step_started(run, item, data) {
    const lazy = item.payload !== undefined;
    const step = lazy ? createStep(run, item, data).entity : openStep(run, item);
    const { retryAfter, startedAt = run.now, attempt } = step.fields;
    if (retryAfter && retryAfter > run.now) {
      throw new Refusal("early", `Step "${idOf(item)}" is to be retried later`, {
        retryAfter: Math.ceil((+retryAfter - +run.now) / 1000),
      });
    }
    if (data.ownerMessageId && !run.get("owner", data.ownerMessageId)) run.put("owner", data.ownerMessageId, true);
    const changes: Partial<StepFields> = { status: "running", startedAt, attempt: attempt + 1, retryAfter: undefined };
    return { ...run.add(item.id, item.head), ...saveStep(run, step, changes, "all"), stepCreated: lazy || undefined };
  },
  step_completed: endStep("completed", "output"),
  step_failed: endStep("failed", "error"),
  step_retrying(run, item, data) {
    const step = openStep(run, item);
    const event = run.add(item.id, item.head, item.payload);
    step.slots.error = event.slot;
    return { ...event, ...saveStep(run, step, { status: "pending", retryAfter: data.retryAfter }) };
  },

  hook_created(run, item, data, { rival, rivalIsTooOld, from } = {}) {
    const token = checkNewHook(run, item);
    run.put("made", idOf(item), true);
    if (rival) {
      return run.add(item.id, {
        ...item.head,
        eventType: "hook_conflict",
        eventData: {
          token,
          conflictingRunId: rival,
          forceRefusedReason: rivalIsTooOld ? "victim-spec-version" : undefined,
        },
      });
    }
    const event = run.add(item.id, { ...item.head, eventData: { ...data, forceClaimedFrom: from } }, item.payload);
    const { deploymentId, workflowName, specVersion, encryptionPublicKey, executionContext = {} } = run.need().fields;
    const { workflowCoreVersion, nodeVersion, traceCarrier, hookResumeInputVersion } = executionContext;
    const fields: HookFields = {
      ...{ runId: run.id, hookId: idOf(item), token, ownerId: "", projectId: "", environment: "", createdAt: run.now },
      specVersion: event.head.specVersion,
      claimedFrom: from,
      isWebhook: data.isWebhook ?? false,
      isSystem: data.isSystem ?? false,
      tokenRetentionUntil: data.tokenRetentionUntil,
      resumeContext: {
        ...{ deploymentId, workflowName, runSpecVersion: specVersion, encryptionPublicKey },
        ...{ workflowCoreVersion, nodeVersion, traceCarrier, hookResumeInputVersion },
      },
    };
    const hook = { fields, slots: { metadata: event.slot }, notes: {} };
    run.put("hook", idOf(item), hook);
    run.save();
    return { ...event, hook: run.pack(hook) };
  },
  hook_received(run, item) {
    const { resumeId } = item.head;
    const earlier = resumeId && run.get("resume", resumeId);
    if (earlier) {
      const same = earlier.hook === idOf(item) && (!earlier.digest || !item.digest || earlier.digest === item.digest);
      if (!same) throw conflict(`resumeId "${resumeId}" was used for another hook or payload`);
      return run.event(earlier.slot);
    }
    checkNotTaken(run, idOf(item));
    liveHook(run, item);
    whileOpen(run, "expired");
    const event = run.add(item.id, item.head, item.payload);
    if (resumeId) run.put("resume", resumeId, { hook: idOf(item), digest: item.digest, slot: event.slot });
    postFallbackWake(run);
    return event;
  },
  hook_disposed(run, item) {
    dropHook(run, liveHook(run, item));
    run.save();
    return run.add(item.id, item.head);
  },

  wait_created(run, item, data) {
    whileOpen(run);
    if (run.get("wait", idOf(item))) throw conflict(`Wait "${idOf(item)}" already exists`);
    const times = { resumeAt: data.resumeAt, createdAt: run.now, updatedAt: run.now };
    const wait: WaitFields = {
      waitId: `${run.id}-${idOf(item)}`,
      runId: run.id,
      status: "waiting",
      specVersion: item.head.specVersion,
      ...times,
    };
    run.put("wait", idOf(item), wait);
    return { ...run.add(item.id, item.head), wait };
  },
  wait_completed(run, item) {
    whileOpen(run);
    const wait = run.get("wait", idOf(item));
    if (!wait) throw new Refusal("missing", `Wait "${idOf(item)}" not found`);
    if (wait.status === "completed") throw conflict(`Wait "${idOf(item)}" already completed`);
    const completed: WaitFields = { ...wait, status: "completed", completedAt: run.now, updatedAt: run.now };
    run.put("wait", idOf(item), completed);
    return { ...run.add(item.id, item.head), wait: completed };
  },
};

/** The reply to an append that was sent again after it had been stored. */
function repeat(run: Run, item: Append, slot: number): Appended {
  const step = run.get("step", item.head.correlationId ?? "");
  const hook = run.get("hook", item.head.correlationId ?? "");
  const stepCreated = (item.head.eventType === "step_started" && item.payload !== undefined) || undefined;
  const wait = run.get("wait", item.head.correlationId ?? "");
  return { ...run.event(slot), step: step && run.pack(step), hook: hook && run.pack(hook), wait, stepCreated };
}

/** The events that go back with a write, so that the writer need not list them. */
function report(run: Run, item: Append, slot = 0): Appended["page"] {
  if (item.sinceCursor) return run.events({ cursor: item.sinceCursor, limit: maxReported }, item.resolve);
  if (item.preload) return run.length <= maxReported ? run.events({}, item.resolve) : undefined;
  const skipped = slot - 1 - (item.eventCount ?? slot);
  if (skipped <= 0) return undefined;
  // The writes of a fan-out each skip all those before them.
  if (skipped > 16) return { data: [], cursor: null, hasMore: true };
  const { data } = run.events({ cursor: eventId(slot - 1 - skipped), limit: skipped }, item.resolve);
  return { data, cursor: null, hasMore: data.length < skipped };
}

/** stored is the slot that an earlier try of the same append got. */
export function append(run: Run, item: Append, stored?: number, claimed?: Claimed): Appended {
  const type = item.head.eventType;
  if (!Object.hasOwn(rules, type)) throw new Refusal("invalid", `This World has no event "${type}"`);
  if (run.length >= 2 * limits.eventsPerRun && !type.startsWith("run_")) {
    throw new Refusal("invalid", `A run can have at most ${limits.eventsPerRun} events`);
  }
  const result = stored ? repeat(run, item, stored) : rules[type](run, item, item.head.eventData ?? {}, claimed);
  if (type.startsWith("run_") || type === "attr_set") result.run = run.packRun();
  return { ...result, page: report(run, item, result.slot) };
}

/** Refuses a whole batch that the contract does not allow. */
export function checkBatch(items: Append[]): void {
  const seen = new Map<string | undefined, string>();
  for (const { head, payload } of items) {
    const before = seen.get(head.correlationId);
    const started = head.eventType === "step_started";
    if (
      /^(run_(created|started|cancelled)|hook_(created|disposed)|attr_set)$/.test(head.eventType) ||
      (before && !(before === "step_created" && started && payload === undefined))
    ) {
      throw new Refusal("invalid", `${head.eventType} of ${head.correlationId ?? "the run"} cannot be in this batch`);
    }
    seen.set(head.correlationId, head.eventType);
  }
}

/**
 * After each queued step the SDK loads the whole log, to learn whether the step was the
 * last and it should replay. For any other step, the log up to the first step_created
 * gives the same answer, and is short. A message that has replayed before needs it all.
 */
export function openingAfter(run: Run, after: { step: string; message: string }): Appended["page"] {
  const step = run.get("step", after.step);
  if (!step || !isFinished(step.fields.status)) return undefined;
  if (!run.finished && (step.notes.last || run.get("owner", after.message))) return undefined;
  const first = run.sql.one<{ slot: number }>(
    "SELECT slot FROM events WHERE run = ? AND type = 'step_created' ORDER BY slot LIMIT 1",
    run.id,
  );
  if (!first || first.slot > limits.pageItems) return undefined;
  return { ...run.events({ limit: first.slot }, "none"), hasMore: false };
}
