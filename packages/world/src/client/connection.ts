// Calls to the World: gathered for each run, and sent again until they are answered.

import * as errors from "@workflow/errors";
import {
  EntityConflictError,
  HookNotFoundError,
  RunExpiredError,
  TooEarlyError,
  WorkflowRunNotFoundError,
  WorkflowWorldError,
} from "@workflow/errors";
import {
  type Call,
  decode,
  encode,
  type Hello,
  limits,
  type Operation,
  type Operations,
  type Payload,
  type Problem,
  pause,
  protocol,
  type Result,
  reason,
} from "../protocol.ts";
import { Turns } from "./turns.ts";

export type Send = (
  method: string,
  path: string,
  body?: Uint8Array,
  signal?: AbortSignal,
) => Promise<{ status: number; body: Uint8Array }>;

/** Longer than objects are away when their node dies. */
const patienceMs = 60_000;
const callsInFlight = 2;

interface Waiting {
  operation: Operation;
  bytes: number;
  resolve(result: Result<unknown>): void;
  reject(error: unknown): void;
}

export type Lanes = Map<string, { waiting: Waiting[]; inFlight: number; planned: boolean }>;

export const statuses = {
  conflict: 409,
  expired: 410,
  early: 425,
  "no-run": 404,
  "no-hook": 404,
  missing: 404,
  invalid: 400,
  lost: 503,
};

export function errorOf({ failure, message, retryAfter, takenBy }: Problem): Error {
  switch (failure) {
    case "lost":
      // The SDK has such a delivery made again.
      return new WorkflowWorldError(message, { status: statuses.lost, code: "TRANSPORT" });
    case "conflict":
      return new EntityConflictError(message);
    case "expired":
      return new RunExpiredError(message);
    case "early":
      return new TooEarlyError(message, { retryAfter });
    case "no-run":
      return new WorkflowRunNotFoundError(message);
    case "no-hook": {
      // The SDK's betas have no such error.
      const Taken = Reflect.get(errors, "HookForceClaimedError");
      return takenBy && Taken ? new Taken(message, takenBy.runId, takenBy.hookId) : new HookNotFoundError(message);
    }
    default:
      return new WorkflowWorldError(message, { status: statuses[failure] });
  }
}

function unwrap<T>(result: Result<T>): T {
  if ("failure" in result) throw errorOf(result);
  return result.value;
}

export class Connection {
  readonly #send: Send;
  readonly #lanes: () => Lanes;
  /** Those who cannot share calls cannot wait for each other either. */
  readonly #turns = new WeakMap<Lanes, Turns>();
  #key?: Uint8Array;

  /** A Worker's requests cannot share calls, so lanes says which may be joined. */
  constructor(send: Send, lanes: () => Lanes) {
    this.#send = send;
    this.#lanes = lanes;
  }

  async #request(
    method: string,
    path: string,
    body: (again: boolean) => Uint8Array | undefined,
    signal?: AbortSignal,
  ): Promise<Uint8Array> {
    for (let tries = 0, began = Date.now(); ; tries++) {
      signal?.throwIfAborted();
      const reply = await this.#send(method, `/${protocol}/${path}`, body(tries > 0), signal).catch((error) => ({
        status: 503,
        body: new TextEncoder().encode(reason(error)),
      }));
      if (reply.status < 300) return reply.body;
      const passing = reply.status >= 500 || reply.status === 429;
      if (!passing || Date.now() - began > patienceMs) {
        const said = new TextDecoder().decode(reply.body.subarray(0, 500));
        throw new WorkflowWorldError(`The World answered ${reply.status}: ${said}`, {
          status: reply.status,
          code: passing ? "TRANSPORT" : undefined,
        });
      }
      await pause(Math.min(25 * 2 ** tries, 2000) * (0.5 + Math.random()));
    }
  }

  async ask<T>(question: string, args: unknown = null): Promise<T> {
    return decode(await this.#request("POST", question, () => encode(args)));
  }

  async key(): Promise<Uint8Array> {
    this.#key ??= (await this.ask<Hello>("hello")).key;
    return this.#key;
  }

  async #call(runId: string, operations: Operation[], signal?: AbortSignal): Promise<Result<unknown>[]> {
    if (!/^[\w-]{1,128}$/.test(runId)) throw new WorkflowRunNotFoundError(runId);
    return decode(
      await this.#request("POST", `runs/${runId}`, (again) => encode({ operations, again } satisfies Call), signal),
    );
  }

  /** For a long poll, which would hold up others. */
  async alone<K extends keyof Operations>(runId: string, name: K, args: Operations[K][0], signal?: AbortSignal) {
    return unwrap((await this.#call(runId, [[name, args] as Operation], signal))[0]) as Operations[K][1];
  }

  /** For a write of which a run may make very many at once. */
  inTurn<T>(runId: string, write: () => Promise<T>): Promise<T> {
    const lanes = this.#lanes();
    const turns = this.#turns.get(lanes) ?? new Turns();
    this.#turns.set(lanes, turns);
    return turns.take(runId, write);
  }

  /** bytes is about the most that the operation or its result takes. */
  async run<K extends keyof Operations>(runId: string, name: K, args: Operations[K][0], bytes = 0) {
    const lanes = this.#lanes();
    const lane = lanes.get(runId) ?? { waiting: [], inFlight: 0, planned: false };
    lanes.set(runId, lane);
    const result = new Promise<Result<unknown>>((resolve, reject) => {
      lane.waiting.push({ operation: [name, args] as Operation, bytes: bytes + 2048, resolve, reject });
    });
    this.#plan(lanes, runId);
    return unwrap(await result) as Operations[K][1];
  }

  #plan(lanes: Lanes, runId: string): void {
    const lane = lanes.get(runId);
    if (!lane || lane.planned) return;
    if (lane.waiting.length === 0 && lane.inFlight === 0) lanes.delete(runId);
    if (lane.waiting.length === 0 || lane.inFlight === callsInFlight) return;
    lane.planned = true;
    setImmediate(async () => {
      let count = 0;
      for (let bytes = 0; count < Math.min(lane.waiting.length, limits.callItems) && bytes < limits.callBytes / 2; ) {
        bytes += lane.waiting[count++].bytes;
      }
      const batch = lane.waiting.splice(0, count);
      lane.planned = false;
      lane.inFlight++;
      this.#plan(lanes, runId);
      try {
        const results = await this.#call(
          runId,
          batch.map((waiting) => waiting.operation),
        );
        for (const [i, waiting] of batch.entries()) waiting.resolve(results[i]);
      } catch (error) {
        for (const waiting of batch) waiting.reject(error);
      }
      lane.inFlight--;
      this.#plan(lanes, runId);
    });
  }

  blob(method: "GET" | "PUT" | "DELETE", runId: string, name: string, bytes?: Uint8Array): Promise<Uint8Array> {
    if (bytes && bytes.length > limits.blobBytes) {
      throw new WorkflowWorldError(
        `A value has ${bytes.length} bytes; the limit is ${limits.blobBytes}. Use a stream`,
        { status: 413 },
      );
    }
    return this.#request(method, `runs/${encodeURIComponent(runId)}/${name}`, () => bytes);
  }

  async store(runId: string, bytes: Uint8Array): Promise<Payload> {
    if (bytes.length <= limits.inlineBytes) return bytes;
    const name = crypto.randomUUID();
    await this.blob("PUT", runId, name, bytes);
    return name;
  }

  load(runId: string, payload: Payload): Uint8Array | Promise<Uint8Array> {
    return typeof payload === "string" ? this.blob("GET", runId, payload) : payload;
  }
}
