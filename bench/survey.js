// The survey's Worker. It answers /<operation>/<size>/<seed>, and fails unless the operation did all of its work.
import { DurableObject, WorkflowEntrypoint } from "cloudflare:workers";

const inputs = new Map();

/** Gives the same text for the same size and seed. It is made once, and so is not part of most times. */
function text(size, seed) {
  const name = `${size}/${seed}`;
  if (!inputs.has(name)) {
    let state = seed | 1;
    const letter = () => {
      state ^= state << 13;
      state ^= state >>> 17;
      state ^= state << 5;
      return 48 + (state & 63);
    };
    inputs.set(name, new TextDecoder().decode(Uint8Array.from({ length: size }, letter)));
  }
  return inputs.get(name);
}

const times = (count, make) => Array.from({ length: count }, (_, i) => make(i));
const keyOf = (seed, i) => `${text(8, seed)}/${String(i).padStart(4, "0")}`;
const fresh = () => crypto.randomUUID();
const sizeOf = async (body) => (await body.arrayBuffer()).byteLength;
const KEYS = 1000;

export class Thing extends DurableObject {
  echo(value) {
    return value;
  }
  write(count, value) {
    for (let i = 0; i < count; i++) this.ctx.storage.kv.put(fresh(), value);
    return count;
  }
  /** Resolves when arrive() has been told of so many under a name. */
  async await(name, count) {
    const tally = this.#tally(name);
    while (tally.count < count) await new Promise((wake) => Object.assign(tally, { wake }));
    return count;
  }
  arrive(name, count) {
    const tally = this.#tally(name);
    tally.count += count;
    tally.wake?.();
  }
  #tallies = new Map();
  #tally(name) {
    if (!this.#tallies.has(name)) this.#tallies.set(name, { count: 0 });
    return this.#tallies.get(name);
  }
}

const thing = (env) => env.THINGS.getByName("thing");

export class Flow extends WorkflowEntrypoint {
  async run({ instanceId, payload }, step) {
    for (let i = 0; i < payload.steps; i++) await step.do(`step ${i}`, async () => i);
    await step.do("tell", () => thing(this.env).arrive(instanceId, payload.steps));
  }
}

/** Each returns how many units it has seen. */
const operations = {
  async fill({ KV, R2, D1 }, size, seed) {
    await D1.exec("CREATE TABLE notes (id INTEGER PRIMARY KEY, body TEXT); CREATE TABLE added (body TEXT)");
    const insert = D1.prepare("INSERT INTO notes (body) VALUES (?)");
    await D1.batch(times(KEYS, (i) => insert.bind(text(100, seed + 2 * i))));
    for (let from = 0; from < KEYS; from += 50) {
      const put = (key) => Promise.all([KV.put(key, "value"), R2.put(key, "value", { customMetadata: { key } })]);
      await Promise.all(times(50, (i) => put(keyOf(seed, from + i))));
    }
    return size;
  },
  "kv-put": ({ KV }, size, seed) => KV.put(`value-${size}`, text(size, seed)).then(() => size),
  "kv-get": async ({ KV }, size) => (await KV.get(`value-${size}`)).length,
  "kv-get-new": async ({ KV }, size) => (await KV.get(times(size, fresh))).size,
  "kv-list": async ({ KV }, limit, seed) => (await KV.list({ prefix: text(8, seed), limit })).keys.length,
  "d1-select": async ({ D1 }, size) =>
    (await D1.prepare("SELECT * FROM notes LIMIT ?").bind(size).all()).results.length,
  async "d1-insert"({ D1 }, size, seed) {
    const insert = D1.prepare("INSERT INTO added VALUES (?)");
    return (await D1.batch(times(size, () => insert.bind(text(100, seed))))).length;
  },
  "r2-put": async ({ R2 }, size, seed) => (await R2.put(`~${size}`, fresh() + text(size - 36, seed))).size,
  "r2-get": async ({ R2 }, size) => sizeOf(await R2.get(`~${size}`)),
  "r2-list": async ({ R2 }, limit, seed) => (await R2.list({ prefix: text(8, seed), limit })).objects.length,
  async "r2-include"({ R2 }, limit, seed) {
    const { objects } = await R2.list({ prefix: text(8, seed), limit, include: ["customMetadata"] });
    return objects.filter((object) => object.customMetadata.key === object.key).length;
  },
  "object-call": async (env, size, seed) => (await thing(env).echo(text(size, seed))).length,
  "object-write": (env, size, seed) => thing(env).write(size, text(100, seed)),
  async queue(env, size, seed) {
    const name = fresh();
    await env.QUEUE.sendBatch(times(size, () => ({ body: { name, text: text(100, seed) } })));
    return thing(env).await(name, size);
  },
  async workflow(env, steps) {
    const { id } = await env.FLOW.create({ params: { steps } });
    return thing(env).await(id, steps);
  },
  async "cache-put"(_, size, seed) {
    const response = new Response(text(size, seed), { headers: { "Cache-Control": "max-age=3600" } });
    await caches.default.put(`http://survey.localhost/${size}`, response);
    return size;
  },
  "cache-match": async (_, size) => sizeOf(await caches.default.match(`http://survey.localhost/${size}`)),
  asset: async ({ ASSETS }, size) => sizeOf(await ASSETS.fetch(`http://assets/${size}.bin`)),
  async limit({ LIMIT }, size) {
    let passed = 0;
    for (let i = 0; i < size; i++) passed += (await LIMIT.limit({ key: fresh() })).success;
    return passed;
  },
};

export default {
  async fetch(request, env) {
    const [, name, size, seed] = new URL(request.url).pathname.split("/");
    const done = await operations[name](env, Number(size), Number(seed));
    return new Response(`${done} of ${size}`, { status: done === Number(size) ? 200 : 500 });
  },
  async queue({ messages }, env) {
    for (const [name, some] of Map.groupBy(messages, ({ body }) => body.name))
      await thing(env).arrive(name, some.length);
  },
};
