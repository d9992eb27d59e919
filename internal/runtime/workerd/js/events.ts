// Events that do not cross between workerd processes, rebuilt from what the node sent.

import type { Receiver } from "./receiver";

// Python turns a plain object into a dict, and leaves an instance of a class as it is. These have workerd's names.
class ScheduledController {}
class QueueController {}
class QueueMessage {}

interface Trace {
  event?: { request?: object };
  unredacted?: object;
}

export async function tail(receiver: Receiver, traces: Trace[]): Promise<void> {
  for (const trace of traces) {
    const { event, unredacted } = trace;
    delete trace.unredacted;
    const request = event?.request;
    if (request) Object.defineProperty(request, "getUnredacted", { value: () => ({ ...request, ...unredacted }) });
  }
  await receiver.handle("tail", traces);
}

/** Resolves when the work that a handler gave to waitUntil has ended, and rejects if any failed. */
export type Finished = () => Promise<void>;

export async function scheduled(receiver: Receiver, tick: object, finished: Finished): Promise<void> {
  await receiver.handle(
    "scheduled",
    Object.assign(new ScheduledController(), tick, { type: "scheduled", noRetry() {} }),
  );
  await finished();
}

export interface Batch {
  queue: string;
  messages: Pick<Message, "id" | "timestamp" | "body" | "attempts">[];
  metadata: unknown;
}

/** What becomes of a message: it is acknowledged, or retried with these options. */
export type Settlement = "ack" | QueueRetryOptions;

/** Fills in settled, by Cloudflare's rules: the first word on a message counts, and a message's own before the batch's. */
export async function queue(
  receiver: Receiver,
  batch: Batch,
  settled: Settlement[],
  finished: Finished,
): Promise<void> {
  let all: Settlement | undefined;
  const delay = (options?: QueueRetryOptions) => ({ delaySeconds: options?.delaySeconds });
  const settle = (i: number, settlement: Settlement) => {
    settled[i] ??= all ?? settlement;
  };
  const settleAll = (settlement: Settlement) => {
    all ??= settlement;
  };
  const messages = batch.messages.map((message, i) =>
    Object.assign(new QueueMessage(), message, {
      ack: () => settle(i, "ack"),
      retry: (options?: QueueRetryOptions) => settle(i, delay(options)),
    }),
  );
  try {
    await receiver.handle(
      "queue",
      Object.assign(new QueueController(), batch, {
        messages,
        ackAll: () => settleAll("ack"),
        retryAll: (options?: QueueRetryOptions) => settleAll(delay(options)),
      }),
    );
    await finished();
    settleAll("ack");
  } finally {
    for (const i of messages.keys()) settle(i, {});
  }
}
