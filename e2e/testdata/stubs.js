// What a Worker can do with its Durable Objects. The same code runs on plain workerd and on Hearth.
// GET / lists the uses, and GET /<use> tells how that one went.

import { DurableObject, env as importedEnv, RpcStub, RpcTarget, WorkerEntrypoint } from "cloudflare:workers";

const pause = (ms) => scheduler.wait(ms);

class Session extends RpcTarget {
  #thing;
  constructor(thing) {
    super();
    this.#thing = thing;
  }
  add(n) {
    return this.#thing.add(n);
  }
  addTo(stub, n) {
    return stub.add(n);
  }
  find(name) {
    return this.#thing.find(name);
  }
  get label() {
    return "a session";
  }
  [Symbol.dispose]() {
    this.#thing.disposed = true;
  }
}

export class Thing extends DurableObject {
  count = 0;
  arrivals = [];
  disposed = false;
  #release;
  #released = new Promise((resolve) => {
    this.#release = resolve;
  });

  add(n) {
    this.count += n;
    return this.count;
  }
  get total() {
    return this.count;
  }
  get session() {
    return new Session(this);
  }
  open() {
    return new Session(this);
  }
  openBoth() {
    return { first: new Session(this), more: { second: new Session(this) } };
  }
  wasDisposed() {
    return this.disposed;
  }
  identity() {
    return [this.ctx.id.name ?? null, this.ctx.id.toString().length];
  }
  echo(...values) {
    return values;
  }
  note(value) {
    this.arrivals.push(value);
  }
  noted() {
    return this.arrivals;
  }
  wait() {
    return this.#released;
  }
  release(value) {
    this.#release(value);
  }
  find(name) {
    return this.env.THINGS.getByName(name);
  }
  findAll(name) {
    return { deep: { in: { a: { map: new Map([["stub", this.find(name)]]) } } } };
  }
  service() {
    return this.env.OTHER;
  }
  loopback(props) {
    return this.ctx.exports.Other({ props });
  }
  use(stub, method, ...args) {
    return stub[method](...args);
  }
  useNested({ list }, n) {
    return [...list[0].set][0].add(n);
  }
  async fetchFrom(stub) {
    return (await stub.fetch("http://callee/text")).text();
  }
  passOn(name, ...args) {
    return this.find(name).use(...args);
  }
  keep(stub) {
    this.kept = stub instanceof RpcStub ? stub.dup() : stub;
  }
  useKept(method, ...args) {
    return method ? this.kept[method](...args) : this.kept(...args);
  }
  call(callback, name) {
    return callback(this.find(name));
  }
  async addToResultOf(callback) {
    return (await callback()).add(3);
  }
  read(stream) {
    return new Response(stream).text();
  }
  stream() {
    return new Response("streamed").body;
  }
  async write(stream) {
    await new Response("written").body.pipeTo(stream);
  }
  async respond(request) {
    return new Response(await request.text(), { status: 201, headers: { Method: request.method } });
  }
  fail(kind) {
    if (kind === "text") throw "only text";
    throw Object.assign(new RangeError("from an object"), { code: 7 });
  }
  abort() {
    this.ctx.abort("on purpose");
  }
  async fetch(request) {
    const [, action, value] = new URL(request.url).pathname.split("/");
    if (action === "note") return new Response(this.note(Number(value)));
    if (action === "wait") return new Response(await this.wait());
    if (action === "release") return new Response(this.release(value));
    if (action === "fail") this.fail();
    if (action === "abort") this.abort();
    if (action === "redirect") return Response.redirect("http://thing/text", 302);
    if (action === "body") return new Response(request.body, { status: 202, statusText: "Fine" });
    if (action === "url") return Response.json([request.url, request.method, request.headers.get("A"), request.cf?.a]);
    if (action === "gzip") return new Response("squeezed", { headers: { "Content-Encoding": "gzip" } });
    if (action !== "socket") return new Response("a thing");
    const [client, server] = Object.values(new WebSocketPair());
    this.ctx.acceptWebSocket(server);
    return new Response(null, { status: 101, webSocket: client });
  }
  async connect(socket) {
    const { value } = await socket.readable.getReader().read();
    const { localAddress } = await socket.opened;
    await new Response(`${new TextDecoder().decode(value)} at ${localAddress}`).body.pipeTo(socket.writable);
  }
  webSocketMessage(socket, message) {
    socket.send(`${message}!`);
  }
}

/** A class from before RPC. */
export class Plain {
  fetch() {
    return new Response("plain");
  }
  add() {}
}

export class Other extends WorkerEntrypoint {
  props() {
    return this.ctx.props;
  }
  addTo(stub, n) {
    return stub.add(n);
  }
  addToProp(n) {
    return this.ctx.props.stub.add(n);
  }
  find(name) {
    return this.env.THINGS.getByName(name);
  }
  fetch() {
    return new Response("a service");
  }
}

async function talk(stub) {
  const { webSocket } = await stub.fetch("http://thing/socket", { headers: { Upgrade: "websocket" } });
  webSocket.accept();
  const reply = new Promise((resolve) => webSocket.addEventListener("message", (event) => resolve(event.data)));
  webSocket.send("hello");
  return reply.finally(() => webSocket.close());
}

async function inOrder(stub, send) {
  await Promise.all(Array.from({ length: 200 }, (_, i) => send(i)));
  return (await stub.noted()).every((value, i) => value === i) && (await stub.noted()).length;
}

const textOf = async (response) => (await response).text();

// Each use gets a stub for an object of its own, a stub for another, and that one's name.
const uses = {
  "a method": ({ stub }) => stub.add(1),
  "a property": async ({ stub }) => [await stub.add(2), await stub.total],
  "a member that is missing": ({ stub }) => stub.missing(),
  "a field": ({ stub }) => stub.count,
  "a reserved method": ({ stub }) => stub.alarm(),
  "a method of a property": ({ stub }) => stub.session.add(4),
  "the object's name": async ({ stub }) => [stub.name, stub.id.name, await stub.identity()],
  "a unique ID": ({ env }) => env.THINGS.get(env.THINGS.newUniqueId()).identity(),
  "an ID from text": async ({ env, stub }) => [
    await stub.add(1),
    await env.THINGS.get(env.THINGS.idFromString(stub.id.toString())).add(1),
  ],
  "a name with odd characters": ({ env }) => env.THINGS.getByName('é %2F\n"\\😀').identity(),
  "a long name": ({ env }) =>
    Promise.all(
      [500, 1024, 20_000].map(async (n) => (await env.THINGS.getByName("é".repeat(n)).identity())[0]?.length),
    ),
  "the imported env": async ({ stub }) => [await stub.add(1), await importedEnv.THINGS.get(stub.id).add(1)],
  "own: ctx.exports": async ({ stub, ctx }) => [await stub.add(1), await ctx.exports.Thing.get(stub.id).add(1)],
  "values of every kind": async ({ stub }) => {
    const cycle = { list: [] };
    cycle.list.push(cycle);
    const sent = [1n, new Date(5), new Map([[1, 2]]), new Uint8Array([3]), cycle, undefined, /a/];
    const [big, date, map, bytes, back, nothing, pattern] = await stub.echo(...sent);
    return [String(big), date.getTime(), [...map], [...bytes], back.list[0] === back, typeof nothing, pattern.source];
  },
  "a key named __proto__": async ({ stub }) =>
    Object.keys((await stub.echo(Object.assign(JSON.parse('{"__proto__":1}'), { stub })))[0]),
  "what cannot be sent": ({ stub }) => stub.echo(Symbol("s")),
  "a call after one that cannot be sent": async ({ stub }) => {
    const [first, second] = await Promise.allSettled([(async () => stub.echo(Symbol("s")))(), stub.add(1)]);
    return [first.status, second.value];
  },
  "a large argument": async ({ stub }) => (await stub.echo(new Uint8Array(8 << 20)))[0].length,
  "a stream as an argument": ({ stub }) => stub.read(new Response("sent").body),
  "a stream as a result": async ({ stub }) => new Response(await stub.stream()).text(),
  "a writable stream": async ({ stub }) => {
    const { readable, writable } = new IdentityTransformStream();
    return (await Promise.all([new Response(readable).text(), stub.write(writable)]))[0];
  },
  "a request and a response": async ({ stub }) => {
    const response = await stub.respond(new Request("http://a/", { method: "PUT", body: "text" }));
    return [response.status, response.headers.get("Method"), await response.text()];
  },
  "an exception": ({ stub }) => stub.fail(),
  "text that is thrown": ({ stub }) => stub.fail("text"),
  "an exception before a pipelined call": ({ stub }) => stub.fail().add(1),
  "an abort": ({ stub }) => stub.abort(),
  "a new stub after an abort": async ({ stub, env }) => {
    await stub.add(5);
    await stub.abort().catch(() => {});
    return env.THINGS.get(stub.id).add(1);
  },
  "the classes of what a call gives": async ({ stub }) => {
    const session = await stub.open();
    return [String(stub.add(1)), typeof stub.add, session instanceof RpcStub, typeof session, "add" in stub];
  },

  "a returned target": async ({ stub }) => {
    const session = await stub.open();
    return [await session.add(1), await session.label, await session.dup().add(1)];
  },
  "a pipelined call": ({ stub }) => stub.open().add(2),
  "a pipelined call deep in a result": ({ stub }) => stub.openBoth().more.second.add(2),
  "a pipelined property": ({ stub }) => stub.open().label,
  "a pipelined call that is missing": ({ stub }) => stub.openBoth().nothing.add(2).catch(String),
  "disposing of a target": async ({ stub }) => {
    const session = await stub.open();
    const before = await stub.wasDisposed();
    session[Symbol.dispose]();
    for (let i = 0; i < 500 && !(await stub.wasDisposed()); i++) await pause(10);
    return [before, await stub.wasDisposed()];
  },
  "disposing of a result": async ({ stub }) => {
    (await stub.openBoth())[Symbol.dispose]();
    for (let i = 0; i < 500 && !(await stub.wasDisposed()); i++) await pause(10);
    return stub.wasDisposed();
  },
  "a target given to another object": async ({ stub, other }) => other.use(await stub.open(), "add", 6),
  "own: a target given to an entrypoint": async ({ stub, ctx }) => ctx.exports.Other.addTo(await stub.open(), 6),
  "a callback that is kept": async ({ stub }) => {
    let finish;
    const held = stub.wait().then(() => finish);
    await stub.keep((n) => n * 2);
    const doubled = await stub.useKept("", 21);
    await Promise.all([stub.release(), held]);
    return doubled;
  },

  "a stub as an argument": async ({ stub, other }) => [await stub.use(other, "add", 2), await other.total],
  "a stub deep in an argument": ({ stub, other }) => stub.useNested({ list: [{ set: new Set([other]) }] }, 2),
  "a stub given to its own object": ({ stub }) => stub.use(stub, "add", 2),
  "a stub that is fetched from": ({ stub, other }) => stub.fetchFrom(other),
  "a stub that is passed on": ({ stub, other, name }) => stub.passOn(`${name} 2`, other, "add", 2),
  "a stub that comes back": async ({ stub, other }) => (await stub.echo(other))[0].add(2),
  "a stub as a result": async ({ stub, other, name }) => [await (await stub.find(name)).add(2), await other.total],
  "a stub deep in a result": async ({ stub, name }) => (await stub.findAll(name)).deep.in.a.map.get("stub").add(2),
  "a socket by a returned stub": async ({ stub, name }) => talk(await stub.find(name)),
  "order on a returned stub": async ({ stub, name }) => {
    const found = await stub.find(name);
    return inOrder(found, (i) => found.note(i));
  },
  "a stub given to a returned target": async ({ stub, other }) => (await stub.open()).addTo(other, 2),
  "a stub from a returned target": async ({ stub, name }) => (await (await stub.open()).find(name)).add(2),
  "a stub given to a callback": ({ stub, name }) => stub.call((found) => found.add(2), name),
  "a stub from a callback": ({ stub, other }) => stub.addToResultOf(() => other),
  "a stub given to a service": ({ other, env }) => env.OTHER.addTo(other, 2),
  "a stub from a service": async ({ env, name }) => (await env.OTHER.find(name)).add(2),
  "own: a stub given to an entrypoint": ({ other, ctx }) => ctx.exports.Other.addTo(other, 2),
  "own: a stub from an entrypoint": async ({ stub, ctx, name }) =>
    stub.use(await ctx.exports.Other.find(name), "add", 2),
  "own: a stub in props": ({ stub, other, ctx }) =>
    stub.use(ctx.exports.Other({ props: { stub: other } }), "addToProp", 2),
  "own: a stub given to a loaded Worker": async ({ other, env, name }) => {
    const code = `export default { async fetch(_, env) {
      return new Response(await env.THING.add(2) + await (await env.THING.fetch("http://thing/")).text());
    } }`;
    const loaded = env.LOADER.get(name, () => ({
      compatibilityDate: "2026-01-01",
      mainModule: "a.js",
      modules: { "a.js": code },
      env: { THING: other },
    }));
    return [await textOf(loaded.getEntrypoint().fetch("http://loaded/")), await other.total];
  },
  "a binding as an argument": async ({ stub, other, env }) => [
    await stub.use(env.OTHER, "addTo", other, 2),
    await stub.fetchFrom(env.OTHER),
  ],
  "a binding that is passed on": ({ stub, env, name }) => stub.passOn(name, env.OTHER, "props"),
  "a binding as a result": async ({ stub }) => textOf((await stub.service()).fetch("http://other/")),
  "an entrypoint as an argument": ({ stub, ctx }) => stub.use(ctx.exports.Other({ props: { a: [1] } }), "props"),
  "an entrypoint with a date in its props": async ({ stub, ctx }) =>
    (await stub.use(ctx.exports.Other({ props: { at: new Date(5) } }), "props")).at.getTime(),
  "an entrypoint as a result": async ({ stub }) => (await stub.loopback({ b: 2 })).props(),
  "an entrypoint that was not called": ({ stub, ctx }) => stub.use(ctx.exports.Other, "props"),
  "a namespace as an argument": ({ stub, env }) => stub.echo(env.THINGS),
  // Each of these pairs shares its object, and the second comes in a later request.
  "keeping 1: a stub": ({ stub, other }) => stub.keep(other),
  "keeping 1: used later": ({ stub }) => stub.useKept("add", 2),
  "keeping 2: a binding": ({ stub, env }) => stub.keep(env.OTHER),
  "keeping 2: used later": ({ stub }) => stub.useKept("props"),
  "keeping 3: an entrypoint": ({ stub, ctx }) => stub.keep(ctx.exports.Other({ props: { c: 3 } })),
  "keeping 3: used later": ({ stub }) => stub.useKept("props"),
  "keeping 4: calls that nobody awaits": async ({ stub }) => {
    await stub.add(1);
    for (const n of [1, 2, 3]) stub.note(n);
    await pause(1);
  },
  "keeping 4: they have arrived": async ({ stub }) => {
    for (let i = 0; i < 500 && (await stub.noted()).length < 3; i++) await pause(10);
    return stub.noted();
  },

  "a fetch": ({ stub }) => textOf(stub.fetch("http://thing/")),
  "a fetch with no host": ({ stub }) => textOf(stub.fetch("/url")),
  "a fetch's URL and cf": ({ stub }) =>
    textOf(stub.fetch("https://Thing.example:8/url?a=b c", { method: "DELETE", headers: { A: "1" }, cf: { a: 1 } })),
  "a fetch with a body": async ({ stub }) => {
    const response = await stub.fetch("http://thing/body", { method: "POST", body: new Response("sent").body });
    return [response.status, response.statusText, await response.text()];
  },
  "a fetch that is redirected": ({ stub }) => textOf(stub.fetch("http://thing/redirect")),
  "a fetch that is encoded": ({ stub }) => textOf(stub.fetch("http://thing/gzip")),
  "a fetch that throws": ({ stub }) => stub.fetch("http://thing/fail"),
  "a fetch that aborts its object": ({ stub }) => stub.fetch("http://thing/abort"),
  "a fetch that is given up": async ({ stub }) => {
    const outcome = await stub.fetch("http://thing/wait", { signal: AbortSignal.timeout(50) }).catch((e) => e.name);
    return [outcome, await stub.add(1)];
  },
  "a socket": ({ stub }) => talk(stub),
  "own: a TCP socket": async ({ stub }) => {
    const socket = stub.connect("thing:7");
    await socket.writable.getWriter().write(new TextEncoder().encode("hello"));
    return new Response(socket.readable).text();
  },
  "own: an entrypoint by itself": async ({ ctx }) => [
    await ctx.exports.Other.props(),
    await textOf(ctx.exports.Other.fetch("http://other/")),
    String(ctx.exports.Other),
  ],
  "own: an entrypoint as a loaded Worker's way out": ({ env, ctx, name }) => {
    const loaded = env.LOADER.get(name, () => ({
      compatibilityDate: "2026-01-01",
      mainModule: "a.js",
      modules: { "a.js": `export default { fetch: () => fetch("http://out/") }` },
      globalOutbound: ctx.exports.Other,
    }));
    return textOf(loaded.getEntrypoint().fetch("http://loaded/"));
  },
  "own: a class from before RPC": ({ ctx }) => textOf(ctx.exports.Plain.getByName("a").fetch("http://plain/")),
  "own: RPC to such a class": ({ ctx }) => ctx.exports.Plain.getByName("a").add(),

  "order of methods": ({ stub }) => inOrder(stub, (i) => stub.note(i)),
  "order of fetches": ({ stub }) => inOrder(stub, (i) => textOf(stub.fetch(`http://thing/note/${i}`))),
  "order of calls that are made over time": async ({ stub }) =>
    inOrder(stub, async (i) => {
      await pause(i);
      return stub.note(i);
    }),
  "an argument that changes after the call": async ({ stub }) => {
    const value = { n: 0, bytes: new Uint8Array(1) };
    const calls = [];
    for (; value.n < 5; value.bytes[0] = ++value.n) calls.push(stub.note(value));
    await Promise.all(calls);
    return (await stub.noted()).map(({ n, bytes }) => [n, bytes[0]]);
  },
  "a call that waits for a later one": async ({ stub }) => (await Promise.all([stub.wait(), stub.release("go")]))[0],
  "a fetch that waits for a later one": async ({ stub }) =>
    textOf((await Promise.all([stub.fetch("http://thing/wait"), stub.fetch("http://thing/release/go")]))[0]),
};

export default {
  async fetch(request, env, ctx) {
    const use = decodeURIComponent(new URL(request.url).pathname.slice(1));
    if (!use) return Response.json(Object.keys(uses));
    const own = `${request.headers.get("Run")} ${use.match(/^keeping \d/)?.[0] ?? use}`;
    const name = `other ${own}`;
    const given = { env, ctx, name, stub: env.THINGS.getByName(own), other: env.THINGS.getByName(name) };
    try {
      const result = JSON.stringify(await uses[use](given));
      return new Response(`gives ${result}`.replaceAll(request.headers.get("Run"), ""));
    } catch (error) {
      const fields = JSON.stringify(
        Object.entries(error)
          .filter(([name]) => !["stack", "durableObjectId"].includes(name))
          .sort(),
      );
      return new Response(`throws ${error.constructor.name} ${error.name}: ${error.message} ${fields}`);
    }
  },
};
