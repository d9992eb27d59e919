// A Worker with a path for each behaviour that the tests look at.
import { waitUntil } from "cloudflare:workers";

const encoder = new TextEncoder();
const notes = [];
const runs = new Map();
const hoard = [];
let instance;

function hex(bytes) {
  return [...new Uint8Array(bytes)].map((b) => b.toString(16).padStart(2, "0")).join("");
}

// The clock stands still while a Worker computes, so work is counted in rounds.
function burn(rounds) {
  let x = 1;
  for (let i = 0; i < rounds * 1e6; i++) x = (Math.imul(x, 31) + i) | 0;
  return x;
}

function stream(ctx, produce, headers) {
  const { readable, writable } = new IdentityTransformStream();
  const writer = writable.getWriter();
  ctx.waitUntil(produce((text) => writer.write(encoder.encode(text))).then(() => writer.close()));
  return new Response(readable, { headers });
}

async function noted(note) {
  while (!notes.includes(note)) await scheduler.wait(10);
}

const paths = {
  "/": () => new Response("ok"),
  "/instance": () => {
    instance ??= crypto.randomUUID();
    return new Response(instance);
  },
  "/note": (_request, query) => new Response(String(notes.push(query.get("text")))),
  "/notes": () => new Response(notes.join()),
  "/deny": () => new Response("no", { status: 401 }),
  "/echo": (request) => new Response(request.body),
  "/digest": async (request, query) => {
    const id = query.get("id");
    runs.set(id, (runs.get(id) ?? 0) + 1);
    const digest = new crypto.DigestStream("SHA-256");
    await request.body.pipeTo(digest);
    return new Response(hex(await digest.digest));
  },
  "/runs": () => Response.json(Object.fromEntries(runs)),
  "/events": (_request, query, ctx) =>
    stream(
      ctx,
      async (write) => {
        for (let n = 0; n < 3; n++) {
          await write(`data: ${n}\n\n`);
          await Promise.all([scheduler.wait(700), noted(`${query.get("id")}-${n}`)]);
        }
      },
      { "Content-Type": "text/event-stream" },
    ),
  "/forever": (request, query, ctx) => {
    request.signal.addEventListener("abort", () => notes.push(`aborted-${query.get("id")}`));
    return stream(ctx, (write) => write("begun\n").then(() => noted(`aborted-${query.get("id")}`)));
  },
  "/broken": () =>
    new Response(
      new ReadableStream({
        async start(controller) {
          controller.enqueue(encoder.encode("half"));
          await scheduler.wait(50);
          controller.error(new Error("broke"));
        },
      }),
    ),
  "/gzip": (_request, query) =>
    new Response("squeeze ".repeat(1000), {
      status: Number(query.get("status")),
      headers: { "Content-Encoding": "gzip" },
    }),
  "/cookies": () =>
    new Response(null, {
      headers: [
        ["Set-Cookie", "a=1; Expires=Wed, 21 Oct 2099 07:28:00 GMT"],
        ["Set-Cookie", "b=2"],
        ["Set-Cookie", "c=3"],
      ],
    }),
  "/forge": () => new Response("mine", { status: 503, headers: { "Hearth-Refused": "1", "Hearth-Served-By": "me" } }),
  "/status": (_request, query) => new Response(null, { status: Number(query.get("code")), headers: { ETag: '"v1"' } }),
  "/bytes": (request) =>
    request.headers.get("Range") === "bytes=2-4"
      ? new Response(encoder.encode("234"), { status: 206, headers: { "Content-Range": "bytes 2-4/10" } })
      : new Response(encoder.encode("0123456789")),
  "/socket": () => {
    const { 0: client, 1: server } = new WebSocketPair();
    server.accept();
    server.addEventListener("message", ({ data }) => (data === "bye" ? server.close(4321, "done") : server.send(data)));
    server.addEventListener("close", ({ code, reason }) => notes.push(`closed-${code}-${reason}`));
    return new Response(null, { status: 101, webSocket: client });
  },
  "/wait": (_request, query) => noted(query.get("for")).then(() => new Response("ok")),
  "/later": (_request, query, ctx) => {
    const work = scheduler.wait(Number(query.get("ms"))).then(() => console.log(`finished ${query.get("id")}`));
    query.has("imported") ? waitUntil(work) : ctx.waitUntil(work);
    return new Response("ok");
  },
  "/burn": (_request, query) => new Response(burn(Number(query.get("rounds"))) === 0.5 ? "" : "ok"),
  "/loop": () => burn(Number.POSITIVE_INFINITY),
  "/yielding-loop": async () => {
    for (;;) await scheduler.wait(burn(5) === 0.5 ? 1 : 0);
  },
  "/hog": () => {
    for (;;) hoard.push(new Uint8Array(1 << 20).fill(1));
  },
  "/heap": () => {
    for (;;) hoard.push({ text: `${hoard.length}`, list: new Array(100).fill(0.5) });
  },
};

export default {
  fetch(request, _env, ctx) {
    const url = new URL(request.url);
    const handle = paths[url.pathname];
    if (handle) return handle(request, url.searchParams, ctx);
    return Response.json({ url: request.url, headers: Object.fromEntries(request.headers), cf: request.cf });
  },
};
