// A customer's app, which puts a text into each kind of storage.
import { DurableObject } from "cloudflare:workers";

export class Notes extends DurableObject {
  async keep(text) {
    await scheduler.wait(50);
    await this.ctx.storage.put("note", text);
  }

  async fill(count) {
    for (let i = 0; i < count; i++) this.ctx.storage.kv.put(crypto.randomUUID(), junk());
  }

  empty() {
    return this.ctx.storage.deleteAll();
  }
}

const junk = () => crypto.getRandomValues(new Uint8Array(60_000));

const actions = {
  async keep({ KV, DB, R2, QUEUE, NOTES }, text) {
    console.log(text);
    await KV.put("note", text);
    await DB.prepare("INSERT INTO notes VALUES (?)").bind(text).run();
    await R2.put("note", text.repeat(2000));
    await QUEUE.send(text);
    await NOTES.getByName("notes").keep(text);
    return "kept";
  },
  async read({ KV, DB, R2 }) {
    const { results } = await DB.prepare("SELECT * FROM notes").all();
    return `${await KV.get("note")} ${results.length} ${(await R2.head("note")).size}`;
  },
  sql: async ({ DB }, sql) => JSON.stringify(await DB.prepare(decodeURIComponent(sql)).raw()),
  kv: ({ KV }, size) => KV.put("value", new Uint8Array(+size)),
  unkv: ({ KV }) => KV.delete("value"),
  r2: ({ R2 }) => R2.put("value", "x").then(() => {}),
  send: ({ QUEUE }) => QUEUE.send("x").then(() => {}),
  fill: ({ NOTES }, count, name = "junk") => NOTES.getByName(name).fill(+count),
  empty: ({ NOTES }) => NOTES.getByName("junk").empty(),
};

export default {
  async fetch(request, env) {
    const [, name, ...parts] = new URL(request.url).pathname.split("/");
    try {
      return new Response((await actions[name](env, ...parts)) ?? "ok");
    } catch (error) {
      return new Response(error.message, { status: 500 });
    }
  },
};
