// The keys of a KV namespace, and the objects of an R2 bucket.

import { useEffect, useState } from "preact/hooks";
import { query, send, useLoad } from "./api";
import { bytes, when } from "./format";
import { More, Search, Show, Table } from "./parts";
import { parameter, withParameters } from "./router";

const shownBytes = 64 * 1024;

/** Reads only a value's beginning, as an object may have gigabytes. */
async function beginningOf(url: string, signal: AbortSignal): Promise<string> {
  const reader = ((await send(url, { signal })).body as ReadableStream<Uint8Array>).getReader();
  const decoder = new TextDecoder();
  let text = "";
  while (text.length <= shownBytes) {
    const { value, done } = await reader.read();
    if (done) return text;
    text += decoder.decode(value, { stream: true });
  }
  await reader.cancel();
  return `${text.slice(0, shownBytes)}…`;
}

/** Shows the value of the key in the URL, as text. */
function Value({ api }: { api: string }) {
  const key = parameter("key");
  const [shown, setShown] = useState({ key: "", text: "" });
  useEffect(() => {
    if (!key) return;
    const left = new AbortController();
    beginningOf(`${api}/${encodeURIComponent(key)}`, left.signal)
      .catch((error) => error.message)
      .then((text) => left.signal.aborted || setShown({ key, text }));
    return () => left.abort();
  }, [api, key]);
  if (!key) return null;
  return (
    <figure ref={(element) => (shown.key === key ? undefined : element?.scrollIntoView({ block: "nearest" }))}>
      <h2>{key}</h2>
      <pre class="value">{shown.key === key ? shown.text : "Loading…"}</pre>
    </figure>
  );
}

const KeyLink = (key: string) => <a href={withParameters({ key })}>{key}</a>;

interface Key {
  name: string;
  expiration?: number;
  metadata?: unknown;
}

export function Namespace({ api }: { api: string }) {
  const keys = useLoad<Key[]>(
    `${api}/keys${query({ prefix: parameter("prefix"), cursor: parameter("cursor"), limit: 100 })}`,
  );
  return (
    <>
      <div class="bar">
        <Search label="Keys that begin with" name="prefix" />
      </div>
      <Value api={`${api}/values`} />
      <Show from={keys}>
        {(rows) => (
          <Table
            rows={rows}
            id={(key) => key.name}
            empty="There are no such keys."
            columns={{
              Key: (key) => KeyLink(key.name),
              Expires: (key) => (key.expiration ? when(key.expiration * 1000) : "never"),
              Metadata: (key) => JSON.stringify(key.metadata),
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
      <Value api={`${api}/objects`} />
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
