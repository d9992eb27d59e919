// Has each kind of thing that the dashboard shows of background work, and fails in ways that it must not hide.
import { DurableObject, WorkflowEntrypoint } from "cloudflare:workers";

export class Bell extends DurableObject {
  arm(delay) {
    return this.ctx.storage.setAlarm(Date.now() + delay);
  }
  alarm({ retryCount }) {
    console.log("about to ring");
    if (retryCount === 0) throw new Error("the bell is cracked");
  }
}

export class Flow extends WorkflowEntrypoint {
  async run({ payload }, step) {
    const total = await step.do("add up", async () => ({ total: payload.price * 2 }));
    await step.do("charge", { retries: { limit: 1, delay: 1 } }, async () => {
      if (payload.price > 100) throw new RangeError("the card is declined");
    });
    return total;
  }
}

const messages = {
  bytes: [new Uint8Array([0, 255, 16]), { contentType: "bytes" }],
  v8: [new Map([[1, 2]]), { contentType: "v8" }],
  json: [{ text: "j".repeat(5000), last: "the end" }],
  empty: ["", { contentType: "text" }],
  delayed: ["tomorrow", { contentType: "text", delaySeconds: 3600 }],
  poison: ["poison"],
};

const paths = {
  arm: (env, delay) => env.BELLS.getByName(delay).arm(Number(delay)),
  order: async (env, price) => (await env.FLOW.create({ id: `order-${price}`, params: { price: Number(price) } })).id,
  send: (env, name) => env.QUEUE.send(...messages[name]),
  fill: (env) => env.QUEUE.sendBatch(Array.from({ length: 100 }, (_, i) => ({ body: `number ${i + 1}` }))),
};

export default {
  async fetch(request, env) {
    const [, what, word] = new URL(request.url).pathname.split("/");
    if (what === "status") return new Response("", { status: Number(word) });
    await paths[what]?.(env, word);
    return new Response("done");
  },
  queue() {
    throw new Error("cannot digest");
  },
  scheduled() {},
};
