// A Worker's kept logs, and its errors by cause.

import { query } from "./api";
import { count, millis, when } from "./format";
import { Show, useLoad } from "./load";
import { Choice, More, Search, Table } from "./parts";
import { parameter, workerURL } from "./router";
import type { Figure, WorkerName } from "./types";

export interface Kept {
  place: string;
  time: string;
  id?: string;
  node: string;
  version?: string;
  event: string;
  entrypoint?: string;
  object?: string;
  detail?: string;
  method?: string;
  url?: string;
  status?: number;
  outcome?: string;
  ms?: number;
  lines?: { level: string; text: string }[];
  exceptions?: { name: string; message: string; stack?: string }[];
  truncated?: boolean;
}

interface Page {
  records: Kept[];
  cursor?: string;
}

const titleOf = (r: Kept) =>
  [r.entrypoint, r.object, ...(r.url ? [r.method, r.url] : [r.event, r.detail])].filter(Boolean).join(" ");

const isError = (r: Kept) => !["ok", "canceled", undefined].includes(r.outcome) || (r.status ?? 0) >= 500;

function Body({ record: r }: { record: Kept }) {
  return (
    <>
      {r.lines?.map(({ level, text }, i) => (
        <pre key={i} class={level === "error" ? "bad" : ""}>
          {text}
        </pre>
      ))}
      {r.exceptions?.map(({ name, message, stack }, i) => (
        <pre key={i} class="bad">
          {`${name}: ${message}\n${stack ?? ""}`}
        </pre>
      ))}
      {r.truncated && <p>The rest was over the limit.</p>}
    </>
  );
}

export function Invocation({ record: r }: { record: Kept }) {
  const ray = r.id?.split("/")[0];
  const facts = [
    when(r.time),
    r.url && r.status,
    r.outcome,
    r.ms && millis(r.ms),
    ray && `ray ${ray}`,
    r.node && `on ${r.node}`,
  ];
  return (
    <li>
      <b class={isError(r) ? "bad" : ""}>{titleOf(r)}</b>
      <p>{facts.filter(Boolean).join(" · ")}</p>
      <Body record={r} />
    </li>
  );
}

export function Logs({ api }: { api: string }) {
  const asked = Object.fromEntries(
    ["search", "ray", "errors", "since", "cursor"].map((name) => [name, parameter(name)]),
  );
  const page = useLoad<Page>(`${api}/logs${query(asked)}`);
  const settings = useLoad<{ log_rate: number }>(api);
  const dropped = useLoad<{ total: Figure }>(`${api}/figures`).data?.total.logs_dropped;
  return (
    <>
      <div class="bar">
        <Search label="Search the logs" />
        <Search label="Ray ID" name="ray" />
        <Choice
          label="Which"
          name="errors"
          options={[
            ["false", "All"],
            ["true", "Errors"],
          ]}
        />
        <Choice
          label="Period"
          name="since"
          options={[
            ["1h", "The last hour"],
            ["24h", "The last day"],
            ["168h", "The last 7 days"],
            ["720h", "The last 30 days"],
          ]}
        />
        <button type="button" onClick={page.reload}>
          Refresh
        </button>
      </div>
      {settings.data?.log_rate === 0 && <p>Only errors are kept. For the rest, deploy with observability.</p>}
      {dropped && (
        <p class="bad">In the last hour, {count(dropped)} records and lines were dropped for want of room.</p>
      )}
      <Show from={page}>
        {({ records, cursor }) => (
          <>
            {records.length === 0 && (
              <p class="empty">{cursor ? unfinished : "Nothing was found. An invocation is here within 10 s."}</p>
            )}
            <ol class="records">
              {records.map((record) => (
                <Invocation key={record.place} record={record} />
              ))}
            </ol>
            <More cursor={cursor} />
          </>
        )}
      </Show>
    </>
  );
}

const unfinished = "Nothing was found in the newest logs. The search ran out of time before it reached the older ones.";

/** Errors have one cause if they come from one place, and their messages differ only in numbers. */
function causeOf(r: Kept): string {
  const [first] = r.exceptions ?? [];
  if (!first) return r.outcome === "ok" ? `Answered with ${r.status}` : `Ended with ${r.outcome}`;
  return `${first.name}: ${first.message.replace(/\d+/g, "0")} ${first.stack?.split("\n")[0]}`;
}

interface ErrorsProps {
  worker: WorkerName;
  api: string;
  since: string;
  /** How many the figures have. It is absent while those are not known. */
  counted?: number;
}

export function Errors({ worker, api, since, counted }: ErrorsProps) {
  const unkept =
    "None has a record. That takes up to 10 s, and the Worker's settings or the account's quota may leave it out.";
  const page = useLoad<Page>(
    `${api}/logs${query({ errors: "true", since, limit: 500 })}`,
    since === "1h" ? 5000 : 60_000,
  );
  const cause = ([r]: Kept[]) =>
    r.exceptions ? <Body record={{ ...r, lines: [], exceptions: r.exceptions.slice(0, 1) }} /> : causeOf(r);
  const link = ([r]: Kept[]) => `${workerURL(worker)}/logs${query({ since, errors: "true", ray: r.id })}`;
  return (
    <Show from={page}>
      {({ records, cursor }) => (
        <>
          {cursor && <p>These are of the newest {count(records.length)}.</p>}
          <Table
            rows={[...Map.groupBy(records, causeOf).values()].sort((a, b) => b.length - a.length)}
            id={([r]) => causeOf(r)}
            empty={cursor ? unfinished : counted === 0 ? "There were none." : unkept}
            columns={{
              Cause: cause,
              Times: (group) => count(group.length),
              Last: ([r]) => when(r.time),
              In: (group) => <a href={link(group)}>{titleOf(group[0])}</a>,
            }}
          />
        </>
      )}
    </Show>
  );
}
