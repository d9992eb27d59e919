// Describes all that a Worker can see of its runtime, as a flat map. The same code runs on plain workerd and on Hearth.

import { connect } from "cloudflare:sockets";
import { DurableObject, env as importedEnv, RpcTarget, WorkerEntrypoint } from "cloudflare:workers";

const nameOf = (object) => (Object.hasOwn(object, "constructor") ? object.constructor.name : "(no class)");

function summary(value) {
  if (typeof value === "function") {
    const isNative = Function.prototype.toString.call(value).includes("[native code]");
    const { name, length } = Object.getOwnPropertyDescriptors(value);
    return `function ${name?.value} ${length?.value} ${isNative ? "native" : "script"}`;
  }
  return Object(value) === value ? Object.prototype.toString.call(value) : typeof value;
}

class Observer {
  seen = {};
  #visited = new Set();

  /** Notes an object's members and prototypes. It runs no getter. */
  shape(path, value, depth = 2) {
    this.seen[path] = summary(value);
    if (Object(value) !== value || depth === 0 || this.#visited.has(value)) return;
    this.#visited.add(value);
    this.seen[`${path} is extensible`] = String(Object.isExtensible(value));
    for (const key of Reflect.ownKeys(value)) {
      const { value: member, get, set, ...flags } = Object.getOwnPropertyDescriptor(value, key);
      const at = `${path}.${String(key)}`;
      this.seen[`${at} has`] = JSON.stringify({ ...flags, get: Boolean(get), set: Boolean(set) });
      this.shape(at, member, depth - 1);
    }
    const prototype = Object.getPrototypeOf(value);
    this.seen[`${path} inherits from`] = prototype ? nameOf(prototype) : "null";
    if (prototype) this.shape(`${path}.__proto__`, prototype, depth);
  }

  async outcome(what, run) {
    try {
      this.seen[what] = `gives ${JSON.stringify(await run())}`;
    } catch (error) {
      this.seen[what] = `throws ${error?.constructor?.name} ${error?.name}: ${error?.message}`;
    }
  }
}

function membersOf(object) {
  const names = [];
  for (let at = object; at; at = Object.getPrototypeOf(at)) names.push(...Reflect.ownKeys(at).map(String));
  return names.sort();
}

export class Thing extends DurableObject {
  constructor(ctx, env) {
    super(ctx, env);
    // As libraries do that wrap every method.
    for (let at = Thing.prototype; at !== Object.prototype; at = Object.getPrototypeOf(at)) {
      for (const [name, { value }] of Object.entries(Object.getOwnPropertyDescriptors(at))) {
        if (typeof value === "function" && name !== "constructor") Thing.prototype[name] = value;
      }
    }
  }

  observe() {
    return { self: membersOf(this), ctx: membersOf(this.ctx), env: membersOf(this.env) };
  }

  fail() {
    throw new RangeError("from an object");
  }

  fetch() {
    return new Response("a thing");
  }
}

class Counter extends RpcTarget {
  add(a, b) {
    return a + b;
  }
}

export class Other extends WorkerEntrypoint {
  observe() {
    return {
      self: membersOf(this),
      ctx: membersOf(this.ctx).filter((name) => name !== "props"),
      env: membersOf(this.env),
    };
  }

  counter() {
    return new Counter();
  }

  fail() {
    throw new RangeError("from a service");
  }

  fetch(request) {
    if (request.url.endsWith("/fail")) throw new TypeError("from a service's fetch");
    return Response.json([request.url, request.method, [...request.headers]]);
  }
}

async function observeModules(o, names) {
  for (const name of names) {
    await o.outcome(`import ${name}`, async () => {
      const module = await import(name);
      if (name.startsWith("cloudflare:")) o.shape(name, { ...module });
      return Object.keys(module);
    });
  }
}

async function observeCalls(o, env) {
  const thing = () => env.THINGS.getByName("a");
  const calls = {
    "an object's view": () => thing().observe(),
    "an object's fetch": async () => (await thing().fetch("http://thing/")).text(),
    "an object's exception": () => thing().fail(),
    "an object's missing method": () => thing().missing(),
    "an object's name": () => [thing().name, thing().id.name],
    "a bad object ID": () => env.THINGS.idFromString("x"),
    "a service's view": () => env.OTHER.observe(),
    "a service's fetch": async () => (await env.OTHER.fetch("https://other/a?b", { headers: { A: "1" } })).json(),
    "a service's exception": () => env.OTHER.fail(),
    "a service's exception in fetch": () => env.OTHER.fetch("http://other/fail"),
    "a service's missing method": () => env.OTHER.missing(),
    "a service's reserved method": () => env.OTHER.alarm(),
    "a service's pipelined call": () => env.OTHER.counter().add(1, 2),
    "a service's class": () => [env.OTHER.constructor.name, String(env.OTHER), "fetch" in env.OTHER],
    "a call with what cannot be sent": () => env.OTHER.observe(Symbol("s")),
    "fetch with no URL": () => fetch(),
    "fetch with a bad URL": () => fetch("nowhere"),
    "fetch on another receiver": () => ({ fetch }).fetch("http://other/"),
    "connect with a bad address": () => connect("no port"),
    "a KV key that is empty": () => env.KV.get(""),
    "a loaded Worker": async () => {
      const code = `export default { fetch: (request, env) => env.OTHER.fetch(request) }`;
      const loaded = env.LOADER.get("a", () => ({
        compatibilityDate: "2026-01-01",
        mainModule: "a.js",
        modules: { "a.js": code },
        env: { OTHER: env.OTHER },
      }));
      return (await loaded.getEntrypoint().fetch("http://loaded/")).json();
    },
  };
  for (const [what, run] of Object.entries(calls)) await o.outcome(what, run);
}

export default {
  async fetch(request, env, ctx) {
    const o = new Observer();
    o.shape("globalThis", globalThis, 4);
    o.shape("ctx", ctx);
    o.shape("env", env, 3);
    o.shape("this", this);
    o.shape("request", request);
    o.shape("a stub", env.THINGS.getByName("a"));
    await o.outcome("the imported env", () => Object.keys(importedEnv).sort());
    await o.outcome("ctx.exports", () => Object.keys(ctx.exports).sort());
    await o.outcome("ctx.props", () => ctx.props);
    await o.outcome("the handler's env is the imported one's", () => env.KV === importedEnv.KV);
    await o.outcome("changing the request's headers", () => request.headers.set("A", "b"));
    await o.outcome("headers that begin with hearth", () =>
      [...request.headers.keys()].filter((n) => /^hearth/.test(n)),
    );
    await o.outcome("waitUntil with nothing", () => ctx.waitUntil());
    await o.outcome("the source of fetch", () => String(fetch));
    await o.outcome("frames on the stack", () => new Error().stack.includes("hearth"));
    await o.outcome("the clock moves without I/O", () => {
      const began = Date.now();
      for (let i = 0; i < 1e8 && Date.now() === began; i++);
      return Date.now() > began;
    });
    await observeModules(o, await request.json());
    await observeCalls(o, env);
    // What a library that hardens its realm does.
    await o.outcome("calls after freezing", async () => {
      for (const frozen of [env, ctx, env.OTHER, env.THINGS, Object.getPrototypeOf(ctx), console])
        Object.freeze(frozen);
      ctx.waitUntil(Promise.resolve());
      return [await env.OTHER.counter().add(1, 1), (await env.THINGS.getByName("b").fetch("http://thing/")).status];
    });
    return Response.json(o.seen);
  },
};
