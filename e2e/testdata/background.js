// A Worker with background work of each kind. Each piece reports its start and its end to a ledger.
import { connect } from "cloudflare:sockets";
import { DurableObject, WorkflowEntrypoint } from "cloudflare:workers";

async function report(env, event, kind, id, attempt) {
  for (;;) {
    const url = `${env.LEDGER}/${event}?${new URLSearchParams({ kind, id, attempt })}`;
    const response = await fetch(url, { method: "POST", signal: AbortSignal.timeout(5000) }).catch(() => {});
    if (response?.status === 204) return;
    await scheduler.wait(100);
  }
}

async function work(env, kind, { id, lasting = 0 }, attempt = 1) {
  await report(env, "start", kind, id, attempt);
  if (lasting > 0) await scheduler.wait(lasting);
  await report(env, "end", kind, id, attempt);
}

const closing = (socket) =>
  new Promise((resolve) => {
    socket.onclose = resolve;
  });

const waits = {
  fetch: (url) => fetch(url),
  async socket({ host, pathname, search }) {
    const socket = connect(host);
    await socket.writable.getWriter().write(new TextEncoder().encode(`GET ${pathname}${search} HTTP/1.0\r\n\r\n`));
    await new Response(socket.readable).text();
  },
  webSocket: (url) => closing(new WebSocket(url.href.replace("http", "ws"))),
  /** Each socket is opened by a listener of the one before, and only the last stays open for long. */
  reconnect: (url) =>
    new Promise((resolve) => {
      const lasting = url.href.replace("http", "ws");
      const brief = lasting.replace(/\d+$/, "0");
      new WebSocket(brief).addEventListener("close", () => {
        new WebSocket(brief).onclose = () => resolve(closing(new WebSocket(lasting)));
      });
    }),
  async upgrade(url) {
    const { webSocket } = await fetch(url, { headers: { Upgrade: "websocket" } });
    webSocket.accept();
    await closing(webSocket);
  },
};

export class Timer extends DurableObject {
  async arm(job) {
    this.ctx.storage.kv.put("job", job);
    await this.ctx.storage.setAlarm(Date.now() + (job.after ?? 0));
  }

  alarm(info) {
    return work(this.env, "alarm", this.ctx.storage.kv.get("job"), info.retryCount + 1);
  }

  linger(job) {
    this.ctx.waitUntil(work(this.env, "waitUntil", job));
  }

  /** The ledger answers, or hangs up, only after the time that the job lasts. Nothing waits for that but the socket. */
  dangle({ kind, id, lasting }) {
    waits[kind](new URL(`${this.env.LEDGER}/wait?ms=${lasting}`)).then(() => work(this.env, kind, { id }));
  }
}

export class Flow extends WorkflowEntrypoint {
  async run({ payload }, step) {
    if (payload.after) await step.sleep("before", payload.after);
    if (payload.awaitsEvent) await step.waitForEvent("go", { type: "go" });
    if (payload.outsideStep) return work(this.env, "step", payload);
    await step.do("work", { retries: { limit: 0, delay: 0 } }, ({ attempt }) =>
      work(this.env, "step", payload, attempt),
    );
  }
}

const padded = (job) => ({ ...job, padding: "x".repeat(job.size ?? 0) });

const dangle = (env, job) => env.TIMERS.getByName(job.id).dangle(job);

const begin = {
  alarm: (env, job) => env.TIMERS.getByName(job.id).arm(job),
  waitUntil: (env, job) => env.TIMERS.getByName(job.id).linger(job),
  message: (env, job) =>
    env.QUEUE.send(padded(job), { contentType: job.format, delaySeconds: Math.ceil((job.after ?? 0) / 1000) }),
  step: (env, job) => env.FLOW.create({ id: job.id, params: job }),
};

export default {
  /** Takes a list of jobs, and answers with the IDs of those that were accepted. */
  async fetch(request, env) {
    const jobs = await request.json();
    const results = await Promise.allSettled(jobs.map((job) => (begin[job.kind] ?? dangle)(env, job)));
    const failure = results.find(({ reason }) => reason)?.reason;
    const accepted = jobs.filter((_, i) => results[i].status === "fulfilled").map(({ id }) => id);
    return Response.json({ accepted, failure: failure && String(failure) });
  },

  async queue({ messages }, env) {
    await Promise.all(messages.map(({ body, attempts }) => work(env, "message", body, attempts)));
  },

  scheduled({ cron, scheduledTime }, env) {
    return work(env, "tick", { id: `${env.NAME} ${cron} ${scheduledTime}`, lasting: env.TICKS_LAST });
  },
};
