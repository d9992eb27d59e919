// What each kind of object offers to the others. They call each other in circles, so they
// import these interfaces, and never one another's classes.

import type { ClaimedFrom, HookName, RunFields } from "../model.ts";
import type { EpochStatus, Message, Outcome, Paging, RunQuery } from "../protocol.ts";

export interface Sweepable {
  /** Does what is due, in case an alarm was lost. */
  sweep(): Promise<void>;
}

export interface StoreApi extends Sweepable {
  call(runId: string, body: Uint8Array): Promise<Uint8Array>;
  holds(runId: string, hookId: string): boolean;
  yieldToken(holder: HookName, to: HookName): Yielded;
  isOver(runId: string): boolean;
  deployments(): string[];
}

/** A hook that is "busy" is still being created. The run of one that is "too old" would not understand its loss. */
export type Yielded = ClaimedFrom | "free" | "busy" | "too old";

/** How a new hook's claim to its token has ended. It has the token unless there is a rival. */
export interface Claimed {
  /** The run that keeps it. */
  rival?: string;
  rivalIsTooOld?: boolean;
  from?: ClaimedFrom;
}

export interface QueueApi extends Sweepable {
  enqueue(messages: Message[]): Promise<void>;
  settle(outcomes: Outcome[]): Promise<void>;
}

export interface RunnerApi {
  touch(): void;
  deliver(shard: string, batch: Message[]): Promise<Outcome[]>;
}

/** What a store tells the index of a run. A run that is gone has no fields. */
export interface Listing {
  id: string;
  fields?: RunFields;
  hooks: string[];
}

/** An entry of the index, with the id that entries are ordered by. */
export interface Listed<T> {
  id: string;
  value: T;
}

export interface IndexApi {
  update(listings: Listing[]): void;
  runs(query: RunQuery): Listed<RunFields>[];
  hooks(query: Paging & { id?: string }): Listed<{ id: string; run: string }>[];
}

/** Says which hook has a token. */
export interface Claim {
  run: string;
  hook: string;
  /** New for each try, so that a claim cannot be replaced on the word of an earlier look. */
  serial: string;
}

export interface RegistryApi {
  find(token: string): Claim | undefined;
  claim(token: string, claim: Claim, replace?: string): Claim | undefined;
  release(token: string, run: string, hook: string): void;
}

export interface LedgerApi {
  accept(setting: unknown, fingerprint: string): EpochStatus;
}
