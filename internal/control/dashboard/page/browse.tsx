// The keys of a KV namespace, and the objects of an R2 bucket.

import { query } from "./api";
import { fromJSON } from "./content";
import { bytes, when } from "./format";
import { Show, useLoad } from "./load";
import { More, Search, Table } from "./parts";
import { parameter, withParameters } from "./router";
import { Cell, StoredValue } from "./value";

const bringIntoView = (element: Element | null) => element?.scrollIntoView({ block: "nearest" });

/** Shows the value of the key in the URL. */
function Chosen({ api }: { api: string }) {
  const key = parameter("key");
  if (!key) return null;
  return (
    <figure key={key} class="chosen" ref={bringIntoView}>
      <h2 class="exact">{key}</h2>
      <StoredValue url={`${api}/${encodeURIComponent(key)}`} name={key} />
    </figure>
  );
}

const KeyLink = (key: string) => (
  <a class="exact" href={withParameters({ key })}>
    {key}
  </a>
);

interface Key {
  name: string;
  expiration?: number;
  metadata?: string;
}

export function Namespace({ api }: { api: string }) {
  const keys = useLoad<Key[]>(
    `${api}/keys${query({ prefix: parameter("prefix"), cursor: parameter("cursor"), limit: 100, hearth_metadata_as_text: "true" })}`,
  );
  return (
    <>
      <div class="bar">
        <Search label="Keys that begin with" name="prefix" />
      </div>
      <Chosen api={`${api}/values`} />
      <Show from={keys}>
        {(rows) => (
          <Table
            rows={rows}
            id={(key) => key.name}
            empty="There are no such keys."
            columns={{
              Key: (key) => KeyLink(key.name),
              Expires: (key) => (key.expiration ? when(key.expiration * 1000) : "never"),
              Metadata: (key) =>
                key.metadata && <Cell content={fromJSON(key.metadata)} name={`metadata of ${key.name}`} />,
            }}
          />
        )}
      </Show>
      <More cursor={keys.info?.cursor} />
    </>
  );
}

interface Stored {
  key: string;
  size?: number;
  last_modified?: string;
  http_metadata?: { contentType?: string };
}

export function Bucket({ api }: { api: string }) {
  const asked = query({ prefix: parameter("prefix"), cursor: parameter("cursor"), delimiter: "/", per_page: 100 });
  const objects = useLoad<Stored[]>(`${api}/objects${asked}`);
  const folders: Stored[] = objects.info?.delimited?.map((key) => ({ key })) ?? [];
  const link = ({ key, last_modified }: Stored) =>
    last_modified ? KeyLink(key) : <a href={withParameters({ prefix: key, cursor: "", key: "" })}>{key}</a>;
  return (
    <>
      <div class="bar">
        <Search label="Keys that begin with" name="prefix" />
      </div>
      <Chosen api={`${api}/objects`} />
      <Show from={objects}>
        {(rows) => (
          <Table
            rows={[...folders, ...rows]}
            id={(object) => object.key}
            empty="There are no such objects."
            columns={{
              Key: link,
              Size: (object) => object.last_modified && bytes(object.size),
              Type: (object) => object.http_metadata?.contentType,
              Written: (object) => object.last_modified && when(object.last_modified),
            }}
          />
        )}
      </Show>
      <More cursor={objects.info?.cursor} />
    </>
  );
}
