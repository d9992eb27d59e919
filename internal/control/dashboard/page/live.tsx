// A Worker's logs as they come.

import { useState } from "preact/hooks";
import { Refused, type Reply, send } from "./api";
import { type Loaded, retryMs, Show, useLoaded } from "./load";
import { Invocation, type Kept } from "./logs";

interface Trace {
  outcome: string;
  entrypoint?: string;
  eventTimestamp: number;
  event?: {
    request?: { method: string; url: string };
    response?: { status: number };
    cron?: string;
    queue?: string;
    rpcMethod?: string;
    scheduledTime?: number;
    consumedEvents?: unknown[];
  };
  logs?: { level: string; message: unknown[] }[];
  exceptions?: Kept["exceptions"];
  truncated?: boolean;
}

const keptTraces = 200;
const gap = "The connection was lost. Invocations may be missing here.";

function nameOf({ request, cron, queue, rpcMethod, scheduledTime, consumedEvents }: Trace["event"] = {}) {
  return (
    cron ??
    queue ??
    rpcMethod ??
    (request && "fetch") ??
    (consumedEvents && "tail") ??
    (scheduledTime ? "alarm" : undefined)
  );
}

function fromTrace({ outcome, entrypoint, eventTimestamp, event, logs, exceptions, truncated }: Trace): Kept {
  const textOf = (part: unknown) => (typeof part === "string" ? part : JSON.stringify(part));
  return {
    place: String(Math.random()),
    time: new Date(eventTimestamp).toISOString(),
    node: "",
    entrypoint,
    event: nameOf(event) ?? "console",
    ...event?.request,
    status: event?.response?.status,
    // A line that belongs to no invocation does not know how its code has ended.
    outcome: nameOf(event) || outcome !== "ok" ? outcome : undefined,
    lines: logs?.map(({ level, message }) => ({ level, text: message.map(textOf).join(" ") })),
    exceptions,
    truncated,
  };
}

/** Resolves once the socket is open. It stays so until the signal ends. */
async function openTail(script: string, signal: AbortSignal): Promise<WebSocket> {
  const reply: Reply<{ url: string }> = await (await send(`${script}/tails`, { method: "POST", signal })).json();
  // Behind a proxy, the node may not know the scheme and the host by which the browser reaches it.
  const socket = new WebSocket(location.origin.replace(/^http/, "ws") + new URL(reply.result.url).pathname, "trace-v1");
  signal.addEventListener("abort", () => socket.close());
  const refusal = new Refused("No WebSocket opens. A proxy may not pass it on, or the node has too many tails.", 503);
  await new Promise((resolve, reject) => Object.assign(socket, { onopen: resolve, onclose: () => reject(refusal) }));
  return socket;
}

export function LiveLogs({ script }: { script: string }) {
  const [records, setRecords] = useState<Kept[]>([]);
  const add = (record: Kept) =>
    setRecords((old) => (record.event === gap && old[0]?.event === gap ? old : [record, ...old.slice(0, keptTraces)]));
  const tail: Loaded<WebSocket> = useLoaded(script, async (signal) => {
    const socket = await openTail(script, signal);
    socket.onmessage = ({ data }) => add(fromTrace(JSON.parse(data)));
    socket.onclose = () => {
      if (signal.aborted) return;
      add({ place: String(Math.random()), time: new Date().toISOString(), node: "", event: gap });
      setTimeout(() => signal.aborted || tail.reload(), retryMs);
    };
    return socket;
  });
  return (
    <>
      <Show from={{ ...tail, came: undefined }}>
        {() => !tail.error && <p>Waiting for requests. The newest comes first.</p>}
      </Show>
      <ol class="records">
        {records.map((record) => (
          <Invocation key={record.place} record={record} />
        ))}
      </ol>
    </>
  );
}
