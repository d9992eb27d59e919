// A runner posts messages to the app, and waits while it runs them. It stores nothing.

import { DurableObject } from "cloudflare:workers";
import { type SigningKey, sign, signingKey } from "../keys.ts";
import { type Delivery, flowPath, type Message, type Outcome, pause, reason, signatureHeader } from "../protocol.ts";
import { type Env, setting, worldKey } from "./env.ts";
import { isOverloaded, wasShed } from "./errors.ts";
import { openBody } from "./headers.ts";
import type { RunnerApi } from "./interfaces.ts";
import { objects } from "./objects.ts";

/** An app writes a line at least every 20 s, unless a replay has its thread. */
const silenceMs = 6 * 60_000;
/** Outcomes wait so long for the rest of their batch. */
const gatherMs = 250;
const maxTriesWhenShed = 60;

let key: SigningKey | undefined;

async function* lines(body: ReadableStream<Uint8Array>): AsyncGenerator<string> {
  const reader = body.getReader();
  const text = new TextDecoder();
  for (let rest = ""; ; ) {
    const timer = setTimeout(() => reader.cancel().catch(() => {}), silenceMs);
    const { done, value } = await reader.read().finally(() => clearTimeout(timer));
    if (done) return;
    const parts = (rest + text.decode(value, { stream: true })).split("\n");
    rest = parts.pop() ?? "";
    if (rest.length > 1 << 20) throw new Error("the app's answer is not that of a World's queue handler");
    yield* parts.filter(Boolean);
  }
}

export class Runner extends DurableObject<Env> implements RunnerApi {
  /** For each run, its steps in flight and the batches that wait for room. */
  readonly #runs = new Map<string, { steps: number; waiting: [count: number, go: () => void][] }>();

  /** Starts the object, near the store that calls this first. */
  touch(): void {}

  async #enter(runId: string, count: number): Promise<void> {
    const run = this.#runs.get(runId) ?? { steps: 0, waiting: [] };
    this.#runs.set(runId, run);
    await new Promise<void>((go) => {
      run.waiting.push([count, go]);
      this.#leave(runId, 0);
    });
  }

  #leave(runId: string, count: number): void {
    const run = this.#runs.get(runId);
    if (!run) return;
    run.steps -= count;
    while (
      run.waiting.length > 0 &&
      (run.steps === 0 || run.steps + run.waiting[0][0] <= setting(this.env, "STEP_CONCURRENCY"))
    ) {
      const [[more, go]] = run.waiting.splice(0, 1);
      run.steps += more;
      go();
    }
    if (run.steps === 0) this.#runs.delete(runId);
  }

  /** Takes one message, or steps of one run with the same headers. It returns the outcomes that it has not told the shard already. */
  async deliver(shard: string, batch: Message[]): Promise<Outcome[]> {
    const { run, step } = batch[0];
    const open = new Set(batch.map((m) => m.id));
    const gathered = new Set<Outcome>();
    const tell = async () => {
      const outcomes = [...gathered];
      try {
        await objects.queue(this.env, shard).settle(outcomes);
        for (const outcome of outcomes) gathered.delete(outcome);
      } catch {
        // They go with the result.
      }
      timer = undefined;
    };
    let timer: ReturnType<typeof setTimeout> | undefined;
    let error = "the app's answer ended early";
    if (step) await this.#enter(run, batch.length);
    try {
      for await (const line of lines(await this.#post(batch))) {
        const outcome: Outcome = JSON.parse(line);
        if (!open.delete(outcome.id)) continue;
        if (step) this.#leave(run, 1);
        gathered.add(outcome);
        if (open.size > 0) timer ??= setTimeout(tell, gatherMs);
      }
    } catch (thrown) {
      error = reason(thrown);
    }
    clearTimeout(timer);
    if (step) this.#leave(run, open.size);
    if (open.size === 0) return [...gathered];
    // A finished run's version may have been deleted.
    const over = await objects
      .store(this.env, this.ctx.id.name ?? "")
      .isOver(run)
      .catch(() => false);
    if (!over) console.warn(`A delivery to ${batch[0].deployment} failed: ${error}`);
    return [...gathered, ...[...open].map((id) => (over ? { id } : { id, error }))];
  }

  async #post(batch: Message[]): Promise<ReadableStream<Uint8Array>> {
    const { run, deployment } = batch[0];
    const [given] = openBody(batch[0]);
    const messages = batch.map((m) => {
      const [, body] = openBody(m);
      const content = typeof body === "string" ? { blob: body } : { body: Buffer.from(body).toString("base64") };
      return { id: m.id, queue: m.queue, attempt: m.attempt, ...content };
    });
    key ??= await signingKey(worldKey(this.env));
    for (let tries = 1; ; tries++) {
      const body = JSON.stringify({ runId: run, sentAt: Date.now(), messages } satisfies Delivery);
      const headers = new Headers({ ...given, "Content-Type": "application/json" });
      headers.set(signatureHeader, await sign(key, body));
      const init = { method: "POST", body, headers, redirect: "manual" } as const;
      try {
        const response = /^https?:\/\//.test(deployment)
          ? await fetch(deployment.replace(/\/$/, "") + flowPath, init)
          : await this.env.VERSIONS.get(deployment).fetch(`https://app${flowPath}`, init);
        if (response.ok && response.body) return response.body;
        const message = `${response.status} ${(await response.text()).slice(0, 300)}`;
        throw Object.assign(new Error(message), { overloaded: wasShed(response) });
      } catch (error) {
        // What was shed has not run, and should not count as an attempt.
        if (tries === maxTriesWhenShed || !isOverloaded(error)) throw error;
        await pause(Math.random() * 1000);
      }
    }
  }
}
