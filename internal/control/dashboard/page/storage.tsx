// An account's KV namespaces, R2 buckets, D1 databases and queues.

import { cloudflare, query } from "./api";
import { Bucket, Namespace } from "./browse";
import { Database } from "./database";
import { Show, useLoad } from "./load";
import { Heading, Pager, pageNumber, Table, Tabs } from "./parts";
import { Messages, Queues } from "./queues";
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
