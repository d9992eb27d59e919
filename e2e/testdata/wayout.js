// A Worker that calls a server in many ways, and says what it got. The path names the way, and the
// header "Server" has the server's URL.

const encoder = new TextEncoder();

/** The platform adds these to a response, as Cloudflare does. */
const added = /^(cf-|date$|age$|hearth-)/;
/** These describe one connection, and a proxy may frame a body differently. */
const framing = /^(connection|transfer-encoding|trailer)$/;

async function describe(response) {
  const headers = [...response.headers].filter(([name]) => !added.test(name) && !framing.test(name));
  const body = await response.text().catch(() => "(broke off)");
  const { status, statusText, redirected } = response;
  return { status, statusText, redirected, path: new URL(response.url).pathname, headers, body };
}

const get = (path, init) => async (server) => describe(await fetch(server + path, init));

function parts(...steps) {
  return new ReadableStream({
    async pull(controller) {
      const step = steps.shift();
      if (step === undefined) controller.close();
      else if (typeof step === "string") controller.enqueue(encoder.encode(step));
      else await step(controller);
    },
  });
}

/** Sends a text and a binary message, and then has the server close. */
function talk(socket) {
  const heard = [];
  socket.binaryType = "arraybuffer";
  socket.send("hello");
  socket.send(new Uint8Array([0, 255]));
  socket.send("bye");
  return new Promise((resolve) => {
    socket.addEventListener("message", ({ data }) =>
      heard.push(typeof data === "string" ? data : [...new Uint8Array(data)]),
    );
    socket.addEventListener("close", ({ code, reason }) => resolve({ heard, code, reason, protocol: socket.protocol }));
  });
}

const ways = {
  plain: get("/echo?a=%20+b", { headers: { "X-One": "1", Cookie: "a=1; b=2", "X-Accent": "é" } }),
  head: get("/echo", { method: "HEAD" }),
  "empty-post": get("/echo", { method: "POST" }),
  put: get("/echo", { method: "PUT", body: "text" }),
  "own-method": get("/echo", { method: "PROPFIND", body: "<a/>" }),
  "own-reason": get("/reason"),
  cookies: get("/cookies"),
  "no-content": get("/status?code=204"),
  "not-modified": get("/status?code=304", { headers: { "If-None-Match": '"a"' } }),
  range: get("/echo", { headers: { Range: "bytes=1-2" } }),
  "static-file": get("/file.css"),

  async "socket-by-fetch"(server) {
    const response = await fetch(`${server}/socket`, { headers: { Upgrade: "websocket", "X-One": "1" } });
    if (!response.webSocket) return describe(response);
    response.webSocket.accept();
    return talk(response.webSocket);
  },
  async "socket-by-constructor"(server) {
    const socket = new WebSocket(`${server.replace("http", "ws")}/socket.js`, ["chat"]);
    await new Promise((resolve, reject) => {
      socket.addEventListener("open", resolve);
      socket.addEventListener("error", reject);
    });
    return talk(socket);
  },
  "socket-refused": get("/status?code=403", { headers: { Upgrade: "websocket" } }),

  "redirect-302": get("/redirect?code=302", { method: "POST", body: "text" }),
  "redirect-307": get("/redirect?code=307", { method: "POST", body: "text" }),
  "redirect-manual": get("/redirect?code=301", { redirect: "manual" }),

  "streamed-upload": (server) => get("/echo", { method: "POST", body: parts("one ", "two") })(server),
  "large-upload": get("/length", { method: "POST", body: "x".repeat(1 << 20) }),
  "aborted-upload"(server) {
    const fail = async (controller) => {
      await fetch(`${server}/await-upload`, { method: "POST" });
      controller.error(new Error("the source failed"));
    };
    return get("/upload", { method: "POST", body: parts("half", fail) })(server);
  },
  "early-answer": get("/status?code=413", { method: "POST", body: "x".repeat(1000) }),
  async "streamed-download"(server) {
    const reader = (await fetch(`${server}/drip`)).body.getReader();
    const first = new TextDecoder().decode((await reader.read()).value);
    await reader.cancel();
    return first;
  },
  async "aborted-request"(server) {
    const controller = new AbortController();
    const pending = fetch(`${server}/hang`, { signal: controller.signal }).catch((error) => error.name);
    await fetch(`${server}/await-hang`, { method: "POST" });
    controller.abort();
    return pending;
  },

  gzip: get("/gzip", { headers: { "Accept-Encoding": "gzip" } }),
  "gzip-unasked": get("/gzip"),
  async "gzip-as-it-came"(server) {
    const response = await fetch(`${server}/gzip`, { encodeResponseBody: "manual" });
    return (await response.arrayBuffer()).byteLength;
  },
  "encoded-upload": get("/length", { method: "POST", body: "not gzip", headers: { "Content-Encoding": "gzip" } }),
  trailers: get("/trailers"),

  "close-delimited": get("/until-close"),
  "close-in-body": get("/short"),
  "close-in-chunk": get("/short-chunk"),
  "close-in-static-file": get("/short.css"),
  "close-unanswered": get("/silent"),
  "close-unanswered-static-file": get("/silent.css"),
  "close-unanswered-put": get("/silent", { method: "PUT", body: "text" }),
};

export default {
  async fetch(request) {
    const way = new URL(request.url).pathname.slice(1);
    const server = request.headers.get("Server");
    if (way === "") return Response.json(Object.keys(ways));
    if (way === "pass-on") return fetch(`${server}/socket`, request);
    return Response.json(await ways[way](server).catch(() => "(threw)"));
  },
};
