// What an account uses of its quotas, and what it has used in some days.

import { Download } from "./act";
import { path, query, send } from "./api";
import { Audit } from "./audit";
import { bytes, count, millis, when } from "./format";
import { Show, useLoad } from "./load";
import { Heading, Marked, Pager, pageNumber, Share, Table } from "./parts";
import { go, parameter, withParameters } from "./router";
import { type Account, allows, type Session } from "./types";

/** This is Count of package usage, which leaves out most figures that are 0. */
type Count = Record<string, number | undefined>;

interface Used {
  account: Account;
  workers: number;
  stored_bytes: number;
  from: string;
  to: string;
  counts: Record<string, Count>;
  namespaces: Record<string, string>;
  built_in: Record<string, string>;
  logs: { bytes: number; since?: string; errors_since?: string };
  log_room_bytes: number;
  log_days: number;
}

const pageSize = 20;

function Quotas({ account: { quota }, workers, stored_bytes, logs, log_room_bytes, log_days }: Used) {
  const against = (used: number, bound: number | undefined, format: (n: number) => string) =>
    bound ? (
      <Share share={used / bound}>{`${format(used)} of ${format(bound)}`}</Share>
    ) : (
      `${format(used)}, with no bound`
    );
  const since = logs.since ?? logs.errors_since;
  const rows = Object.entries({
    Workers: against(workers, quota?.workers, count),
    Storage: against(stored_bytes, quota?.storage_bytes, bytes),
    Logs: against(logs.bytes, log_room_bytes, bytes),
    "Logs are kept": `for ${log_days} days${since ? `, and go back to ${when(since)}` : ""}`,
    Memory: quota?.memory_percent ? `up to ${quota.memory_percent}% of each node's` : "no bound",
  });
  return (
    <Table rows={rows} id={([name]) => name} empty="" columns={{ Quota: ([name]) => name, Use: ([, use]) => use }} />
  );
}

type Row = [name: string, used: Count];

const storageCalls = ({ kv_reads, kv_writes, r2_reads, r2_writes, queue_sends, d1_queries }: Count) =>
  [kv_reads, kv_writes, r2_reads, r2_writes, queue_sends, d1_queries].reduce((sum: number, n = 0) => sum + n, 0);

const storageColumns = {
  "Storage calls": ([, used]: Row) => count(storageCalls(used)),
  "Rows read": ([, used]: Row) => count(used.rows_read),
  "Rows written": ([, used]: Row) => count(used.rows_written),
  "Stored, times days": ([, used]: Row) => bytes(used.stored_byte_days),
};

function pageOf(rows: Row[], parameterName: string): Row[] {
  const first = (pageNumber(parameterName) - 1) * pageSize;
  return rows.slice(first, first + pageSize);
}

function Counts({ counts, namespaces, built_in }: Used) {
  const nameOf = (key: string) => {
    const [scope, name] = key.split("/");
    const namespace = scope.split(":")[1];
    return namespace ? `${namespaces[namespace] ?? namespace}/${name}` : name;
  };
  const all = Object.entries(counts).sort(([, a], [, b]) => (b.requests ?? 0) - (a.requests ?? 0));
  const workers = all.filter(([key]) => !built_in[key]);
  const storage = all.filter(([key]) => built_in[key]);
  return (
    <>
      <Table
        rows={pageOf(workers, "page")}
        id={([key]) => key}
        empty="No Worker has run."
        columns={{
          Worker: ([key]) => nameOf(key),
          Requests: ([, used]) => count(used.requests),
          Waited: ([, used]) => count(used.waited),
          Failed: ([, used]) => <Marked n={used.errors} />,
          CPU: ([, used]) => millis((used.cpu_ns ?? 0) / 1e6),
          Sent: ([, used]) => bytes(used.bytes_out),
          "Objects' time": ([, used]) => millis((used.object_ns ?? 0) / 1e6),
          ...storageColumns,
        }}
      />
      <Pager total={workers.length} size={pageSize} />
      <h2>Storage</h2>
      <p>These calls came by the API or the S3 API. Those of a Worker are in its own row.</p>
      <Table
        rows={pageOf(storage, "storage_page")}
        id={([key]) => key}
        empty="No storage has been used."
        columns={{
          Storage: ([key]) => built_in[key],
          CPU: ([, used]) => millis((used.cpu_ns ?? 0) / 1e6),
          ...storageColumns,
        }}
      />
      <Pager total={storage.length} size={pageSize} name="storage_page" />
    </>
  );
}

/** Chooses the first and the last day. */
function Period({ shown }: { shown?: Used }) {
  const day = (label: string, name: "from" | "to") => (
    <label>
      {label} <input type="date" name={name} required defaultValue={parameter(name) || shown?.[name]} />
    </label>
  );
  return (
    <form
      class="bar"
      key={`${shown?.from} ${shown?.to}`}
      onSubmit={(event) => {
        event.preventDefault();
        const chosen = new FormData(event.currentTarget);
        go(
          withParameters({
            from: String(chosen.get("from")),
            to: String(chosen.get("to")),
            page: "",
            storage_page: "",
          }),
        );
      }}
    >
      {day("From", "from")}
      {day("to", "to")}
      <button type="submit">Show</button>
    </form>
  );
}

export function Usage({ session, account }: { session: Session; account: string }) {
  const api = path`/hearth/v1/accounts/${account}/usage`;
  const usage = useLoad<Used>(api + query({ from: parameter("from"), to: parameter("to") }));
  return (
    <>
      <Heading title="Usage">
        <Period shown={usage.data} />
      </Heading>
      <Show from={usage}>
        {(used) => (
          <>
            <div class="bar">
              <h2 class="flush">{`Workers, from ${used.from} to ${used.to} in UTC`}</h2>
              <Download
                label="Download as CSV"
                name={`usage-${used.from}-${used.to}.csv`}
                get={async () => (await send(api + query({ from: used.from, to: used.to, format: "csv" }))).blob()}
              />
            </div>
            <Counts {...used} />
            <h2>Quotas, now</h2>
            <Quotas {...used} />
          </>
        )}
      </Show>
      {allows(session, "storage") && allows(session, "zones") && <Audit account={account} />}
    </>
  );
}
