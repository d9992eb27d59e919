// An account's KV namespaces, R2 buckets, D1 databases and queues.

import { cloudflare, query, useLoad } from "./api";
import { Bucket, Namespace } from "./browse";
import { Database } from "./database";
import { bytes, count, when } from "./format";
import { Heading, Pager, pageNumber, Show, Table, Tabs } from "./parts";
import { accountURL } from "./router";

const pageSize = 20;

type Resource = Record<"id" | "uuid" | "title" | "name", string | undefined>;

function List({ api, url, empty }: { api: string; url: string; empty: string }) {
  const list = useLoad<Resource[] | { buckets: Resource[] }>(api + query({ page: pageNumber(), per_page: pageSize }));
  const nameOf = (r: Resource) => r.title ?? r.name ?? "";
  return (
    <Show from={list}>
      {(found) => (
        <>
          <Table
            rows={Array.isArray(found) ? found : found.buckets}
            id={nameOf}
            empty={empty}
            columns={{
              Name: (r) => <a href={`${url}/${encodeURIComponent(nameOf(r))}`}>{nameOf(r)}</a>,
              ID: Array.isArray(found) && ((r) => r.id ?? r.uuid),
            }}
          />
          <Pager total={list.info?.total_count ?? 0} size={pageSize} />
        </>
      )}
    </Show>
  );
}

interface Queue {
  queue_id: string;
  queue_name: string;
  consumers: { script: string; dead_letter_queue?: string }[];
}

interface Metrics {
  backlog_count: number;
  backlog_bytes: number;
  oldest_message_timestamp_ms: number;
}

function Backlog({ api }: { api: string }) {
  const { data, error, staleSince } = useLoad<Metrics>(`${api}/metrics`, 5000);
  if (!data || staleSince !== undefined) return <>{error ?? "…"}</>;
  const oldest = data.backlog_count > 0 ? `, the oldest from ${when(data.oldest_message_timestamp_ms)}` : "";
  return <>{`${count(data.backlog_count)} waiting, ${bytes(data.backlog_bytes)}${oldest}`}</>;
}

function Queues({ api, url }: { api: string; url: string }) {
  const list = useLoad<Queue[]>(api + query({ page: pageNumber(), per_page: pageSize }));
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
              Consumer: (q) => q.consumers[0]?.script,
              "Dead letters": deadLetters,
            }}
          />
          <Pager total={list.info?.total_count ?? 0} size={pageSize} />
        </>
      )}
    </Show>
  );
}

interface Message {
  id: string;
  format: string;
  body: string;
  size: number;
  timestamp: number;
  attempts: number;
}

function Messages({ api }: { api: string }) {
  const oldest = useLoad<Message[]>(`${api}/hearth_messages`, 5000);
  return (
    <>
      <p>
        <Backlog api={api} />. These are the oldest 100, and looking at them takes none.
      </p>
      <Show from={oldest}>
        {(messages) => (
          <Table
            rows={messages}
            id={(m) => m.id}
            empty="It is empty."
            columns={{
              Sent: (m) => when(m.timestamp),
              Tries: (m) => m.attempts,
              Size: (m) => `${bytes(m.size)}, ${m.format}`,
              Body: (m) => <pre>{m.body}</pre>,
            }}
          />
        )}
      </Show>
    </>
  );
}

const kinds = {
  kv: { api: "storage/kv/namespaces", command: "kv namespace", One: Namespace },
  r2: { api: "r2/buckets", command: "r2 bucket", One: Bucket },
  d1: { api: "d1/database", command: "d1", One: Database },
  queues: { api: "queues", command: "queues", One: Messages },
};

export function Storage({ account, path: [asked, name] }: { account: string; path: string[] }) {
  const kind = Object.hasOwn(kinds, asked ?? "") ? (asked as keyof typeof kinds) : "kv";
  const { command, One } = kinds[kind];
  const api = `${cloudflare(account)}/${kinds[kind].api}`;
  const url = `${accountURL(account)}/storage`;
  return (
    <>
      <Heading title={name ?? "Storage"} />
      <Tabs
        label="Kinds of storage"
        links={{ KV: `${url}/kv`, R2: `${url}/r2`, D1: `${url}/d1`, Queues: `${url}/queues` }}
        current={kind === "kv" ? "KV" : undefined}
      />
      {name && <One api={`${api}/${encodeURIComponent(name)}`} />}
      {!name && kind === "queues" && <Queues api={api} url={`${url}/queues`} />}
      {!name && kind !== "queues" && (
        <List
          api={api}
          url={`${url}/${kind}`}
          empty={`There are none. Make one with: npx wrangler ${command} create`}
        />
      )}
    </>
  );
}
