// The World's Worker: routes calls to objects and blobs to R2.

import { WorkerEntrypoint } from "cloudflare:workers";
import { timingSafeEqual } from "node:crypto";
import { type DeadLetter, decode, encode, type Hello, latestOf, limits, protocol, reason } from "../protocol.ts";
import { type Env, worldKey } from "./env.ts";
import { decodeCall, isPermanent, permanent } from "./errors.ts";
import { list } from "./listing.ts";
import { deadFolder, each, inForce, layoutOf, objects, runFolder } from "./objects.ts";

export { Ledger } from "./ledger.ts";
export { IndexShard } from "./listing.ts";
export { QueueShard } from "./queue.ts";
export { HookRegistry } from "./registry.ts";
export { Runner } from "./runner.ts";
export { RunStore } from "./store.ts";

/** The cron trigger fires every 5 minutes, and so reaches each object hourly. */
const sweepParts = 12;

const text = (status: number, message: string) => new Response(message, { status });

async function sweep(env: Env, chosen: (name: string, i: number) => boolean): Promise<null> {
  const layout = await layoutOf(env);
  for (const kind of ["store", "queue"] as const)
    await each(layout.all(kind).filter(chosen), (name) => objects[kind](env, name).sweep());
  return null;
}

async function deadLetters(env: Env): Promise<DeadLetter[]> {
  const page = await env.BLOBS.list({ prefix: deadFolder, limit: 100 });
  const letters = await each(page.objects, async ({ key }) => (await env.BLOBS.get(key))?.arrayBuffer());
  return letters.flatMap((bytes) => (bytes ? [decode<DeadLetter>(bytes)] : []));
}

/** What is asked of the World as a whole. */
const questions: Record<string, (env: Env, args: never) => Promise<unknown>> = {
  async hello(env): Promise<Hello> {
    await inForce(env);
    return { key: worldKey(env) };
  },
  async status(env) {
    const { epochs, refusal } = await inForce(env);
    return { epochs, refusal };
  },
  runs: (env, query) => list(env, "runs", query),
  hooks: (env, query) => list(env, "hooks", query),
  token: async (env, token: string) =>
    (await objects.registry(env, (await layoutOf(env)).registry(token)).find(token)) ?? null,
  async deployments(env) {
    const lists = await each((await layoutOf(env)).all("store"), (name) => objects.store(env, name).deployments());
    return [...new Set(lists.flat())];
  },
  async latest(env, app: string) {
    try {
      return await (await env.VERSIONS.get(latestOf(app)).fetch("https://app/")).text();
    } catch (error) {
      if (!reason(error).startsWith("Worker not found")) throw error;
      throw permanent(`No version of ${app} is marked as the latest. Deploy it with: hearth-world deploy`);
    }
  },
  sweep: (env) => sweep(env, () => true),
  dead: deadLetters,
  async redrive(env) {
    const layout = await layoutOf(env);
    const letters = await deadLetters(env);
    await each(letters, async (letter) => {
      await objects.queue(env, layout.queue(letter.run, letter.step)).enqueue([{ ...letter, due: 0, attempt: 1 }]);
      await env.BLOBS.delete(`${deadFolder}${letter.run}/${letter.id}`);
    });
    return letters.length;
  },
};

async function blob(request: Request, bucket: R2Bucket, key: string): Promise<Response> {
  if (request.method === "GET") {
    const found = await bucket.get(key);
    return found ? new Response(found.body) : text(410, "The value is gone");
  }
  if (request.method === "DELETE") await bucket.delete(key);
  else await bucket.put(key, request.body);
  return new Response(null, { status: 204 });
}

async function answer(request: Request, env: Env): Promise<Response> {
  const [, version, name, runId, blobName] = new URL(request.url).pathname.split("/");
  if (version !== protocol) return text(400, `This World speaks ${protocol}. Use the client of its own version`);
  if (![runId, blobName].every((part) => part === undefined || /^[\w-]{1,128}$/.test(part))) {
    return text(400, "A run's id is up to 128 letters, digits, dashes and underscores");
  }
  const most = blobName ? limits.blobBytes : limits.callBytes;
  if (request.body && !(Number(request.headers.get("Content-Length") ?? Number.NaN) <= most)) {
    return text(413, `The body needs a Content-Length of at most ${most} bytes`);
  }
  try {
    if (blobName) return await blob(request, env.BLOBS, runFolder(runId) + blobName);
    const body = await request.bytes();
    if (name === "runs" && runId)
      return new Response(await objects.store(env, (await layoutOf(env)).store(runId)).call(runId, body));
    if (!Object.hasOwn(questions, name)) return text(400, "This World has no such call");
    return new Response(encode(await questions[name](env, decodeCall<never>(body))));
  } catch (error) {
    // Only a failure to reach an object or the bucket can pass by itself.
    return text(isPermanent(error) ? 400 : 503, reason(error));
  }
}

/** For apps on the same account, whose service binding is their right to call. */
export class World extends WorkerEntrypoint<Env> {
  override fetch(request: Request): Promise<Response> {
    return answer(request, this.env);
  }
}

export default {
  fetch(request, env) {
    const [given, right] = [request.headers.get("Authorization") ?? "", `Bearer ${env.WORLD_TOKEN}`].map((value) =>
      Buffer.from(value),
    );
    if (env.WORLD_TOKEN && given.length === right.length && timingSafeEqual(given, right)) return answer(request, env);
    return text(401, "Set WORKFLOW_HEARTH_TOKEN to the World's token");
  },
  async scheduled({ scheduledTime }, env) {
    await sweep(env, (_, i) => i % sweepParts === Math.floor(scheduledTime / 300_000) % sweepParts);
  },
} satisfies ExportedHandler<Env>;
