// Does each kind of thing that the kept logs should show.
import { DurableObject, WorkerEntrypoint } from "cloudflare:workers";

export class Bell extends DurableObject {
  #rings = 0;
  async arm() {
    console.log("armed %d", ++this.#rings);
    await this.ctx.storage.setAlarm(Date.now());
    // Libraries know a method by its identity.
    return this.arm === Bell.prototype.arm && this.constructor === Bell;
  }
  alarm({ retryCount }) {
    if (retryCount === 0) throw new Error("the bell is cracked");
  }
  fetch() {
    return new Response("ding", { status: 201 });
  }
}

export class Inner extends WorkerEntrypoint {
  fail() {
    console.warn("inside");
    throw new TypeError("no such order");
  }
}

const hoard = [];

export default {
  async fetch(request, env, ctx) {
    const [, what, word] = new URL(request.url).pathname.split("/");
    if (what === "say") {
      console.log("before", word);
      await scheduler.wait(20);
      console.error({ after: word });
    }
    if (what === "late") ctx.waitUntil(scheduler.wait(2500).then(() => console.log("much later")));
    if (what === "throw") throw new RangeError(decodeURIComponent(word));
    if (what === "call") await env.INNER.fail().catch(() => {});
    if (what === "arm") return Response.json(await env.BELLS.getByName("front door").arm());
    if (what === "ring") return env.BELLS.getByName("front door").fetch(request);
    if (what === "send") await env.QUEUE.send(word);
    while (what === "hoard") hoard.push(new Uint8Array(8 << 20).fill(1));
    return new Response("done");
  },
  queue(batch) {
    console.log("got", batch.messages[0].body);
    if (batch.messages[0].body === "poison") throw new Error("cannot digest");
  },
  scheduled() {
    throw new Error("the cron threw");
  },
};
