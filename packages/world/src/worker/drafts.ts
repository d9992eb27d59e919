// A step that the app runs inline has two writes: its start and its end. Waiting for both commits would
// double its time. So the store answers the start as a draft, from memory, and writes that with
// the next call for the run, which is mostly the step's end.
//
// Nobody but its writer sees a draft before it is stored. The writer sends it again whenever it adds or
// lists events, until that is answered, so a store that has lost it writes it then. If other events have its
// slots by that time, the writer's view of the log is wrong. Its calls are refused, and the run is replayed.

import type { Append, Appended, Draft, Payload, Resolve } from "../protocol.ts";
import { append } from "./events.ts";
import { type EventRow, type NewEvent, Refusal, Run } from "./run.ts";
import type { Sql } from "./shard.ts";

/** A draft is step_created and step_started. */
const draftEvents = 2;

/**
 * A run that keeps its new events in memory, and drops the entities that are put. That is all that
 * a step's start writes, and it lists events only in ascending order. No other event may be rehearsed.
 */
class Rehearsal extends Run {
  readonly #added: NewEvent[] = [];

  override put(): void {}

  protected override insert(event: NewEvent): void {
    this.#added.push(event);
  }

  protected override payloadAt(slot: number): Payload | null {
    return this.#added.find((event) => event.slot === slot)?.payload ?? super.payloadAt(slot);
  }

  protected override *laterRows(after: number, resolve: Resolve): Iterable<Omit<EventRow, "pending">> {
    for (const { slot, type, head, payload } of this.#added) {
      const isLeftOut = resolve === "none" || (resolve === "skip-step-inputs" && type === "step_created");
      if (slot > after) yield { slot, head, payload: isLeftOut ? null : payload };
    }
  }
}

export const mayDraft = (item: Append): boolean =>
  item.mayDraft === true && item.head.eventType === "step_started" && item.payload !== undefined;

/** Returns the reply to an append, and writes nothing. */
export function rehearse(sql: Sql, runId: string, item: Append): { reply: Appended; draft: Draft } {
  const run = new Rehearsal(sql, runId);
  const reply = append(run, item);
  return { reply: { ...reply, draftedAt: run.now }, draft: { item, slot: run.length, at: run.now } };
}

/** Writes a draft just as it was answered, unless it is there already. */
export function keep(sql: Sql, runId: string, { item, slot, at }: Draft): void {
  if (sql.one("SELECT 1 FROM events WHERE run = ? AND slot = ? AND id = ?", runId, slot, item.id)) return;
  const run = new Run(sql, runId, at);
  if (run.length !== slot - draftEvents || !mayDraft(item)) {
    throw new Refusal(
      "lost",
      `The World restarted as step "${item.head.correlationId}" began. The run will be replayed`,
    );
  }
  append(run, { ...item, sinceCursor: undefined, eventCount: undefined });
}
