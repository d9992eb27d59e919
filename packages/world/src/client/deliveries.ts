// The app's end of the queue: the route that runners post to.

import { AsyncLocalStorage } from "node:async_hooks";
import type { MessageId, Queue, ValidQueueName } from "@workflow/world";
import { type SigningKey, signingKey, verify } from "../keys.ts";
import {
  type Delivery,
  type Draft,
  decode,
  limits,
  type Outcome,
  pause,
  reason,
  signatureHeader,
} from "../protocol.ts";
import type { Connection } from "./connection.ts";
import { awaitStartsIfNeeded } from "./once.ts";

/** The message that is being handled. */
export const delivering = new AsyncLocalStorage<{
  id: string;
  runId: string;
  step?: string;
  wroteStep?: boolean;
  gathered?: boolean;
  /** The starts of steps that it has seen, and that the World may not have written. */
  drafts: Set<Draft>;
}>();

const replaysAtOnce = 16;
const maxAgeMs = 10 * 60_000;
const keepAliveMs = 20_000;

/**
 * A replay takes megabytes and is bound by the CPU, so only a few run at once. Further ones
 * begin when the thread has time to spare, or when those have run for so long that they must
 * be waiting, perhaps for one of the others.
 */
class Pace {
  readonly #began = new Set<{ at: number }>();
  #waiting = 0;

  async enter(): Promise<() => void> {
    this.#waiting++;
    for (let spare = false; !spare; ) {
      for (const entry of this.#began) if (entry.at < Date.now() - 5000) this.#began.delete(entry);
      if (this.#began.size < replaysAtOnce) break;
      // Each polls, since a Worker's requests cannot share a timer.
      await pause(Math.random() * Math.min(10 * this.#waiting, 2000));
      const looked = Date.now();
      for (let i = 0; i < 5; i++) await pause(1);
      spare =
        Date.now() - looked < 10 && looked - Math.max(0, ...[...this.#began].slice(-1).map((entry) => entry.at)) > 10;
    }
    this.#waiting--;
    const entry = { at: Date.now() };
    this.#began.add(entry);
    return () => this.#began.delete(entry);
  }
}

async function readBody(request: Request): Promise<string | undefined> {
  const parts: Uint8Array[] = [];
  let size = 0;
  for await (const part of request.body ?? []) {
    size += part.length;
    if (size > limits.callBytes) return undefined;
    parts.push(part);
  }
  return Buffer.concat(parts).toString();
}

export function queueHandlers(
  connection: Connection,
  keep?: (work: Promise<unknown>) => void,
): Queue["createQueueHandler"] {
  const pace = new Pace();
  let key: SigningKey | undefined;

  return (prefix, handler) => {
    async function handle(
      runId: string,
      { id, queue, attempt, body, blob }: Delivery["messages"][number],
    ): Promise<Outcome> {
      let leave: (() => void) | undefined;
      try {
        if (!queue.startsWith(prefix)) throw new Error(`This app does not handle the queue ${queue}`);
        const message = decode<{ stepId?: string }>(
          await connection.load(runId, blob ?? new Uint8Array(Buffer.from(body ?? "", "base64"))),
        );
        if (!message.stepId) leave = await pace.enter();
        const meta = { attempt, queueName: queue as ValidQueueName, messageId: id as MessageId };
        const result = await delivering.run({ id, runId, step: message.stepId, drafts: new Set() }, () =>
          handler(message, meta),
        );
        const retryIn = (result as { timeoutSeconds?: unknown } | undefined)?.timeoutSeconds;
        return typeof retryIn === "number" ? { id, retryIn } : { id };
      } catch (error) {
        console.error(`Attempt ${attempt} of a message of ${runId} failed:`, error);
        return { id, error: reason(error).slice(0, 1000) };
      } finally {
        leave?.();
      }
    }

    return async (request) => {
      const signature = request.headers.get(signatureHeader);
      const body = signature && (await readBody(request));
      if (body) key ??= await signingKey(await connection.key());
      if (!body || !key || !(await verify(key, body, signature)))
        return new Response("Only the World may call this", { status: 401 });
      const { runId, sentAt, messages }: Delivery = JSON.parse(body);
      if (Math.abs(Date.now() - sentAt) > maxAgeMs)
        return new Response("The delivery is too old. Check the clock", { status: 401 });

      awaitStartsIfNeeded();
      let open = true;
      const answer = new ReadableStream<Uint8Array>({
        async start(controller) {
          const say = (line: string) => open && controller.enqueue(new TextEncoder().encode(`${line}\n`));
          const keepAlive = setInterval(say, keepAliveMs, "");
          const work = Promise.all(messages.map(async (message) => say(JSON.stringify(await handle(runId, message)))));
          keep?.(work);
          await work;
          clearInterval(keepAlive);
          if (open) controller.close();
        },
        cancel() {
          open = false;
        },
      });
      return new Response(answer, {
        headers: { "Content-Type": "application/x-ndjson", "Cache-Control": "no-transform" },
      });
    };
  };
}
