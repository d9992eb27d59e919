// What the client and the World's Worker say to each other: MessagePack over HTTP.

import { Decoder, Encoder } from "@msgpack/msgpack";
import type { Epoch } from "./epochs.ts";
import type { AttributeChange, Head, HookFields, HookName, RunFields, StepFields, WaitFields } from "./model.ts";

/** The first part of every path. */
export const protocol = "v1";

export const limits = {
  /** A larger value goes to R2. */
  inlineBytes: 32 << 10,
  callItems: 500,
  callBytes: 8 << 20,
  pageItems: 1000,
  pageBytes: 1 << 20,
  blobBytes: 256 << 20,
  nameLength: 1024,
  headerBytes: 8 << 10,
  eventsPerRun: 1_000_000,
  longPollMs: 20_000,
};

const newEncoder = () => new Encoder({ ignoreUndefined: true });
let encoder = newEncoder();
const decoder = new Decoder();

export function encode(value: unknown): Uint8Array<ArrayBuffer> {
  const bytes = encoder.encode(value);
  // An encoder keeps a buffer of twice its largest value, which may be a snapshot.
  if (bytes.length > limits.pageBytes) encoder = newEncoder();
  return bytes as Uint8Array<ArrayBuffer>;
}

export const decode = <T>(bytes: Uint8Array | ArrayBuffer) => decoder.decode(bytes) as T;

/** An encoded value, or the name of a blob in its run's folder that has it. */
export type Payload = Uint8Array | string;

export type PackedEvent = [slot: number, head: Uint8Array, payload: Payload | null];

/** A run, a step or a hook, and its payloads by field. */
export type PackedEntity<Fields> = [fields: Fields, payloads: Record<string, Payload>];

export type Resolve = "none" | "all" | "skip-step-inputs";

export interface Page<T> {
  data: T[];
  cursor: string | null;
  hasMore: boolean;
}

export interface Paging {
  limit?: number;
  cursor?: string;
  sortOrder?: "asc" | "desc";
}

/** The start of a step, which the store has answered and may not have written. See worker/drafts.ts. */
export interface Draft {
  item: Append;
  slot: number;
  at: Date;
}

/** An operation that is refused unless these are in the log. */
export interface AfterDrafts {
  drafts?: Draft[];
}

export interface Append extends AfterDrafts {
  /** Set by a writer that sends its drafts again. */
  mayDraft?: boolean;
  /** Lets a call that is sent again find what it wrote. */
  id: string;
  head: Head;
  payload?: Payload;
  code?: Payload;
  /** What the names of the run's queues begin with. */
  prefix?: string;
  resolve?: Resolve;
  eventCount?: number;
  sinceCursor?: string;
  preload?: boolean;
  digest?: string;
}

export interface Appended {
  slot?: number;
  head?: Head;
  run?: PackedEntity<RunFields>;
  step?: PackedEntity<StepFields>;
  hook?: PackedEntity<HookFields>;
  wait?: WaitFields;
  stepCreated?: true;
  /** Set if this is a draft. */
  draftedAt?: Date;
  page?: Page<PackedEvent>;
}

export interface Message {
  id: string;
  run: string;
  /** Its idempotency key, or else its id. */
  key: string;
  queue: string;
  /** A URL, or a Worker in the namespace of versions. */
  deployment: string;
  step: string | null;
  body: Payload;
  due: number;
  attempt: number;
}

/** A message that has failed too often. */
export interface DeadLetter extends Message {
  error: string;
  diedAt: Date;
}

/** The numbers of shards that are in force. */
export interface EpochStatus {
  epochs: Epoch[];
  /** Why SHARD_EPOCHS is not what is in force. */
  refusal?: string;
}

/** Chunks of a stream, joined. */
export interface Segment {
  first: number;
  sizes: number[];
  data: Payload;
}

export interface Read {
  segments: Segment[];
  count: number;
  done: boolean;
}

/** What can be asked of a run's store: the arguments, and the result. */
export interface Operations {
  append: [Append, Appended];
  batch: [{ items: Append[] } & AfterDrafts, Result<Appended>[]];
  queue: [Message & { headers?: Record<string, string> }, null];
  attributes: [{ changes: AttributeChange[]; reserved?: boolean }, Record<string, string>];
  run: [{ resolve?: Resolve; waitMs?: number }, PackedEntity<RunFields>];
  /** With byToken, a hook whose token is changing hands has takenBy or is "early". */
  entity: [
    { kind: "step" | "hook"; id: string; resolve?: Resolve; byToken?: boolean },
    PackedEntity<StepFields | HookFields>,
  ];
  entities: [{ kind: "step" | "hook"; resolve?: Resolve } & Paging, Page<PackedEntity<StepFields | HookFields>>];
  events: [
    { resolve?: Resolve; correlationId?: string; after?: { step: string; message: string } } & Paging & AfterDrafts,
    Page<PackedEvent> & { pending: number },
  ];
  write: [{ name: string; writer: string; sequence: number; sizes: number[]; data: Payload }, null];
  close: [{ name: string }, null];
  read: [{ name: string; from?: number; limit?: number; waitMs?: number }, Read];
  streams: [object, string[]];
}

export type Operation = { [K in keyof Operations]: [K, Operations[K][0]] }[keyof Operations];

export interface Call {
  operations: Operation[];
  /** An earlier try may have arrived. */
  again?: boolean;
}

export type Failure = "conflict" | "expired" | "early" | "no-run" | "no-hook" | "missing" | "invalid" | "lost";
export interface Problem {
  failure: Failure;
  message: string;
  retryAfter?: number;
  /** Set on "no-hook" if another hook has taken its token. The message is then the token. */
  takenBy?: HookName;
}
export type Result<T> = { value: T } | Problem;

export interface Hello {
  /** The key that those of runs and of deliveries are derived from. */
  key: Uint8Array;
}

export interface RunQuery extends Paging {
  workflowName?: string;
  status?: string[];
}

/** What the World posts to an app, as JSON. */
export interface Delivery {
  runId: string;
  sentAt: number;
  messages: { id: string; queue: string; attempt: number; body?: string; blob?: string }[];
}

/** A line of the app's answer. */
export interface Outcome {
  id: string;
  /** Seconds after which the handler wants the message again. */
  retryIn?: number;
  error?: string;
}

/** The Worker, in the namespace of versions, that answers with the name of an app's latest. */
export const latestOf = (app: string) => `${app}-latest`;

/** A version's name is its app's, the time and a random part. */
export const versionPattern = /^(.+)-([0-9a-z]{9})-[0-9a-f]{6}$/;

export const flowPath = "/.well-known/workflow/v1/flow";
export const signatureHeader = "Workflow-World-Signature";

/** The field of each event's data that holds the user's value. */
export const payloadFields: Record<string, string | undefined> = {
  run_created: "input",
  run_started: "input",
  run_completed: "output",
  run_failed: "error",
  step_created: "input",
  step_started: "input",
  step_completed: "result",
  step_failed: "error",
  step_retrying: "error",
  hook_created: "metadata",
  hook_received: "payload",
};

export const eventId = (slot: number) => `evnt_${String(slot).padStart(26, "0")}`;

export const pause = (ms: number) => new Promise<void>((resolve) => setTimeout(resolve, ms));

export const reason = (error: unknown) => (error instanceof Error ? error.message : String(error));
