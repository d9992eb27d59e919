// An account's queues, and their messages.

import { path, query } from "./api";
import { fromBase64 } from "./content";
import { bytes, count, when } from "./format";
import { Show, useLoad } from "./load";
import { More, Pager, pageNumber, Table } from "./parts";
import { parameter } from "./router";
import { Cell } from "./value";

const pageSize = 20;

interface Queue {
  queue_id: string;
  queue_name: string;
  consumers: { type: string; script?: string; dead_letter_queue?: string }[];
  settings: { delivery_paused: boolean };
}

interface Metrics {
  backlog_count: number;
  backlog_bytes: number;
  oldest_message_timestamp_ms: number;
}

function Backlog({ api }: { api: string }) {
  const { data, error } = useLoad<Metrics>(`${api}/metrics`, 5000);
  if (error) return <span class="bad">Unknown: {error}</span>;
  if (!data) return <>Loading…</>;
  const oldest = data.backlog_count > 0 ? `, the oldest from ${when(data.oldest_message_timestamp_ms)}` : "";
  return <>{`${count(data.backlog_count)} waiting, ${bytes(data.backlog_bytes)}${oldest}`}</>;
}

function Delivery({ consumers: [consumer], settings }: Queue) {
  if (settings.delivery_paused) return <span class="bad">paused</span>;
  if (!consumer) return "no consumer";
  return consumer.script ? `to ${consumer.script}` : "pulled by HTTP";
}

export function Queues({ api, url }: { api: string; url: string }) {
  const list = useLoad<Queue[]>(api + query({ page: pageNumber(), per_page: pageSize }), 5000);
  const deadLetters = ({ consumers }: Queue) => {
    const name = consumers[0]?.dead_letter_queue;
    return (
      name && (
        <>
          <a href={`${url}/${name}`}>{name}</a>: <Backlog api={`${api}/${name}`} />
        </>
      )
    );
  };
  return (
    <Show from={list}>
      {(queues) => (
        <>
          <Table
            rows={queues}
            id={(q) => q.queue_id}
            empty="There are none. Make one with: npx wrangler queues create"
            columns={{
              Name: (q) => <a href={`${url}/${q.queue_name}`}>{q.queue_name}</a>,
              Backlog: (q) => <Backlog api={`${api}/${q.queue_id}`} />,
              Delivery,
              "Dead letters": deadLetters,
            }}
          />
          <Pager total={list.info?.total_count ?? 0} size={pageSize} />
        </>
      )}
    </Show>
  );
}

/** This is Peeked of runtime/workerd/js/messages.ts. */
interface Message {
  id: string;
  place: string;
  format: string;
  body: string;
  size: number;
  timestamp: number;
  visible_at: number;
  attempts: number;
  is_out: number;
  is_delayed: number;
  dead: number;
  source: string | null;
  source_attempts: number | null;
}

function stateOf({ dead, is_out, is_delayed, visible_at }: Message): string {
  if (dead) return "on its way to the dead letters";
  if (is_out) return "with the consumer";
  return is_delayed ? `delayed until ${when(visible_at)}` : "ready";
}

const failuresOf = ({ attempts, source, source_attempts }: Message): string =>
  source ? `${source_attempts} in ${source}, which gave it up; ${attempts} here` : String(attempts);

export function Messages({ api }: { api: string }) {
  const queue = useLoad<Queue>(api, 5000);
  const page = useLoad<{ messages: Message[]; cursor?: string }>(
    `${api}/hearth_messages${query({ cursor: parameter("cursor") })}`,
    5000,
  );
  const body = ({ id, place, format, body, size }: Message) => (
    <Cell
      content={fromBase64(format, body, size)}
      name={id}
      url={api + path`/hearth_messages/${id}` + query({ place })}
    />
  );
  return (
    <Show from={page}>
      {({ messages, cursor }) => (
        <>
          <p>
            <Backlog api={api} />. Delivery: {queue.data && !queue.error ? Delivery(queue.data) : "unknown"}. Looking at
            messages takes none.
          </p>
          <Table
            rows={messages}
            id={(m) => m.place + m.id}
            empty={parameter("cursor") ? "There are no further messages." : "It is empty."}
            columns={{ Body: body, Sent: (m) => when(m.timestamp), State: stateOf, "Failed tries": failuresOf }}
          />
          <More cursor={cursor} />
        </>
      )}
    </Show>
  );
}
