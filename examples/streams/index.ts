// Server-sent events at /events, a WebSocket echo at /echo, and the request's own body anywhere else.

async function tick(writable: WritableStream<Uint8Array>): Promise<void> {
  const writer = writable.getWriter();
  for (let n = 1; n <= 5; n++) {
    await writer.write(new TextEncoder().encode(`data: tick ${n}\n\n`));
    await scheduler.wait(500);
  }
  await writer.close();
}

export default {
  fetch(request, _env, ctx) {
    const path = new URL(request.url).pathname;
    if (path === "/events") {
      const { readable, writable } = new IdentityTransformStream();
      ctx.waitUntil(tick(writable));
      return new Response(readable, { headers: { "Content-Type": "text/event-stream" } });
    }
    if (path === "/echo" && request.headers.get("Upgrade") === "websocket") {
      const { 0: client, 1: server } = new WebSocketPair();
      server.accept();
      server.addEventListener("message", (event) => server.send(event.data));
      return new Response(null, { status: 101, webSocket: client });
    }
    return new Response(request.body);
  },
} satisfies ExportedHandler;
