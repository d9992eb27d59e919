import { DurableObject, WorkflowEntrypoint } from "cloudflare:workers";

export class Counter extends DurableObject {
  add(n) {
    const count = (this.ctx.storage.kv.get("count") ?? 0) + n;
    this.ctx.storage.kv.put("count", count);
    return count;
  }
  fetch() {
    return new Response(`${this.add(1)}`);
  }
  where() {
    return `${this.ctx.id.name} ${this.env.VERSION?.id} ${processID()}`;
  }
  grow(megabytes) {
    const { sql } = this.ctx.storage;
    sql.exec("CREATE TABLE IF NOT EXISTS bulk (data BLOB)");
    for (let i = 0; i < megabytes; i++) sql.exec("INSERT INTO bulk VALUES (randomblob(1000000))");
    return sql.exec("SELECT sum(length(data)) AS size FROM bulk").one().size;
  }
  async arm(ms) {
    this.ctx.storage.kv.put("due", Date.now() + ms);
    await this.ctx.storage.setAlarm(Date.now() + ms);
    return "armed";
  }
  alarm() {
    this.ctx.storage.kv.put("late", Date.now() - this.ctx.storage.kv.get("due"));
    console.log("the alarm rang");
  }
  late() {
    return this.ctx.storage.kv.get("late");
  }
}

let id;
function processID() {
  id ??= crypto.randomUUID();
  return id;
}

export class Greeting extends WorkflowEntrypoint {
  async run(event, step) {
    const name = await step.do("name", async () => event.payload.name.toUpperCase());
    await step.sleep("pause", 100);
    const { payload } = await step.waitForEvent("word", { type: "word" });
    return `${payload} ${name}`;
  }
}

export default {
  async fetch(request, env) {
    const url = new URL(request.url);
    const [, name, method, argument] = url.pathname.split("/");
    try {
      if (name === "workflow") {
        if (method === "create") await env.GREETING.create({ id: argument, params: { name: argument } });
        const instance = await env.GREETING.get(argument);
        if (method === "send") await instance.sendEvent({ type: "word", payload: "hello" });
        return Response.json(await instance.status());
      }
      const object = env.COUNTERS.getByName(name, { locationHint: url.searchParams.get("hint") ?? undefined });
      if (method === "fetch") return await object.fetch(request);
      return new Response(await object[method](Number(argument)));
    } catch (error) {
      return new Response(`${error.message} ${JSON.stringify(error)}`, { status: 500 });
    }
  },
};
