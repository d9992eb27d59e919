// What a run keeps beside its events, in the table "entities". The names of kinds and fields are stored.

import type { HookFields, HookName, RunFields, StepFields, WaitFields } from "../model.ts";
import type { Payload } from "../protocol.ts";

export interface Entity<Fields, Notes = object> {
  fields: Fields;
  /** The events that hold its payloads, by field. */
  slots: Record<string, number>;
  /** What only the World needs. */
  notes: Notes;
}

interface RunNotes {
  /** What the names of its queues begin with. */
  prefix?: string;
  /** Whether it has code of its own. */
  dynamic: boolean;
  /** The slot of the event that ended it. */
  end?: number;
  /** When the last of its hooks' tokens is free, in milliseconds. */
  keepUntil?: number;
  /** Whether its payloads were deleted at its end. */
  purged?: boolean;
}

export type RunEntity = Entity<RunFields, RunNotes>;
/** last says that no other step was pending when it ended. */
export type StepEntity = Entity<StepFields, { last?: boolean }>;
export type HookEntity = Entity<HookFields>;

export interface Stream {
  count: number;
  done: boolean;
  /** The next sequence number of each writer, the latest last. */
  writers: [string, number][];
}

/** The body of each kind. The comments say what its id is. */
export interface Bodies {
  /** The run's own record. Empty. */
  run: RunEntity;
  /** A dynamic workflow's code. Empty. */
  code: Payload;
  step: StepEntity;
  hook: HookEntity;
  wait: WaitFields;
  /** The stream's name. */
  stream: Stream;
  /** A hook or an attribute event that has been created once, and cannot be again. */
  made: true;
  /** A resumeId, with what it delivered, so that sending it again adds no event. */
  resume: { hook: string; digest?: string; slot: number };
  /** A message that has started a step inline, and so has replayed the run. */
  owner: true;
  /** A hook whose token another has taken by force. */
  taken: { token: string; by: HookName };
  /** A hook whose token, which is the body, the registry has yet to release. */
  release: string;
}

export type Kind = keyof Bodies;

/** Whether a hook's token is to stay taken after its run's end. */
export const retainsToken = ({ fields }: HookEntity, now: Date) =>
  fields.tokenRetentionUntil !== undefined && fields.tokenRetentionUntil > now;
