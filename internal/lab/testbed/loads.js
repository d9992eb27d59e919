// Workers that put storage under load. Each path is a method of one of the objects below.
import { DurableObject } from "cloudflare:workers";

export class Clock extends DurableObject {
  #life = crypto.randomUUID();
  grow() {
    this.ctx.storage.kv.put("ballast", new Uint8Array(1_500_000));
  }
  life() {
    return this.#life;
  }
  async arm(due, bell) {
    this.ctx.storage.kv.put("bell", bell);
    await this.ctx.storage.setAlarm(due);
  }
  async alarm() {
    await (await fetch(this.ctx.storage.kv.get("bell"))).text();
  }
  count() {
    const count = (this.ctx.storage.kv.get("count") ?? 0) + 1;
    this.ctx.storage.kv.put("count", count);
    return count;
  }
  fetch() {
    const [client, server] = Object.values(new WebSocketPair());
    this.ctx.acceptWebSocket(server);
    return new Response(null, { status: 101, webSocket: client });
  }
  webSocketMessage(socket, message) {
    socket.send(message);
  }
}

const objects = {
  arm: ({ CLOCKS }, { name, due, bell }) => CLOCKS.getByName(name).arm(Number(due), bell),
  count: ({ CLOCKS }, { name }) => CLOCKS.getByName(name).count(),
  // Makes an object large, calls it until it has been started anew, and answers with its count.
  async follow({ CLOCKS }, { name }) {
    await CLOCKS.getByName(name).grow();
    const first = await CLOCKS.getByName(name).life();
    while ((await CLOCKS.getByName(name).life()) === first) await scheduler.wait(100);
    return CLOCKS.getByName(name).count();
  },
  socket: ({ CLOCKS }, { name }, request) => CLOCKS.getByName(name).fetch(request),
};

const storage = {
  put: ({ KV }, { key, value, ttl }) => KV.put(key, value, { metadata: { value }, expirationTtl: ttl && Number(ttl) }),
  save: ({ KV }, { key }, request) => KV.put(key, request.body),
  load: async ({ KV }, { key }) => new Response(await KV.get(key, "stream")),
  delete: ({ KV }, { key }) => KV.delete(key),
  get: ({ KV }, { key, ttl }) => KV.get(key, { cacheTtl: ttl && Number(ttl) }),
  bulk: async ({ KV }, { keys, type }) => [...(await KV.getWithMetadata(keys.split(","), type))],
  async reads({ KV }, { key, count }) {
    for (let i = 0; i < count; i++) await KV.get(key);
  },
  query: async (env, { database = "DB", sql }) => (await env[database].prepare(sql).raw()).flat(),
  send: ({ QUEUE }) => QUEUE.send("message").then(() => null),
  upload: async ({ R2 }, { key }, request) => (await R2.put(key, request.body)).size,
  download: async ({ R2 }, { key }) => new Response((await R2.get(key)).body),
  async cache({ R2 }, { key }) {
    const response = new Response((await R2.get(key)).body, { headers: { "Cache-Control": "max-age=3600" } });
    await caches.default.put(`http://stores.localhost/${key}`, response);
  },
  cached: (_, { key }) => caches.default.match(`http://stores.localhost/${key}`),
  async fill({ R2 }, { from, count }) {
    await Promise.all(Array.from({ length: count }, (_, i) => R2.put(`listed/${Number(from) + i}`, "12345")));
  },
  async list({ R2 }) {
    const found = { objects: 0, bytes: 0, pages: 0 };
    for (let page = { truncated: true }; page.truncated; found.pages++) {
      page = await R2.list({ prefix: "listed/", cursor: page.cursor });
      found.objects += page.objects.length;
      for (const object of page.objects) found.bytes += object.size;
    }
    return found;
  },
};

const plain = {
  hello: () => "hello",
  loop() {
    for (;;);
  },
};

export default {
  async fetch(request, env) {
    const url = new URL(request.url);
    try {
      const route = { ...objects, ...storage, ...plain }[url.pathname.slice(1)];
      const result = await route(env, Object.fromEntries(url.searchParams), request);
      return result instanceof Response ? result : Response.json(result ?? null);
    } catch (error) {
      return new Response(error.message, { status: 500 });
    }
  },
};
