// A Worker whose every answer depends on what its memory has kept: globals, Wasm, Node's modules and closures.
import { AsyncLocalStorage } from "node:async_hooks";
import { Buffer } from "node:buffer";
import { createHash, randomBytes } from "node:crypto";
import module from "./fibonacci.wasm";

const { fibonacci } = new WebAssembly.Instance(module).exports;
const context = new AsyncLocalStorage();
const memory = new WebAssembly.Memory({ initial: 2 });
let heap = [];
let instance;
let digest;
let visits = 0;
let begun = 0;
let finished = 0;

function digestOfMemory() {
  return createHash("sha256").update(Buffer.from(memory.buffer)).update(JSON.stringify(heap)).digest("hex");
}

function change() {
  new Uint8Array(memory.buffer).set(randomBytes(64), (visits * 4099) % (memory.buffer.byteLength - 64));
  heap = [...heap.slice(-200), { visits, text: randomBytes(100).toString("base64") }];
  digest = digestOfMemory();
}

export default {
  async fetch(request, env, ctx) {
    const query = new URL(request.url).searchParams;
    const intact = digest === undefined || digest === digestOfMemory();
    instance ??= crypto.randomUUID();
    visits++;
    change();
    const answer = { instance, version: env.VERSION, visits, intact, unfinished: begun - finished };
    if (query.has("later")) {
      begun++;
      ctx.waitUntil(scheduler.wait(Number(query.get("later"))).then(() => finished++));
    }
    return context.run(await request.text(), async () => {
      await scheduler.wait(0);
      return Response.json({ ...answer, echo: context.getStore(), fibonacci: String(fibonacci(80)) });
    });
  },
};
