// What an account uses of its quotas, and who changed what.

import { path, query, useLoad } from "./api";
import { bytes, count, millis, when } from "./format";
import { Heading, Marked, More, Pager, pageNumber, Share, Show, Table } from "./parts";
import { parameter } from "./router";
import { type Account, allows, type Session } from "./types";

interface Used {
  account: Account;
  workers: number;
  stored_bytes: number;
  days: number;
  counts: Record<string, { requests: number; waited: number; errors: number; cpu_ns: number }>;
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

function Counts({ counts, days }: Used) {
  const rows = Object.entries(counts).sort(([, a], [, b]) => b.requests - a.requests);
  const first = (pageNumber() - 1) * pageSize;
  return (
    <>
      <h2>The last {days} days</h2>
      <Table
        rows={rows.slice(first, first + pageSize)}
        id={([key]) => key}
        empty="No Worker has run."
        columns={{
          Worker: ([key]) => key.split("/")[1],
          Requests: ([, used]) => count(used.requests),
          "Waited for a start": ([, used]) => count(used.waited),
          Failed: ([, used]) => <Marked n={used.errors} />,
          CPU: ([, used]) => millis(used.cpu_ns / 1e6),
        }}
      />
      <Pager total={rows.length} size={pageSize} />
    </>
  );
}

interface Action {
  number: number;
  time: string;
  token_name: string;
  method: string;
  path: string;
  detail?: string;
}

function Audit({ account }: { account: string }) {
  const asked = query({ account, limit: pageSize, before: parameter("cursor") });
  const audit = useLoad<{ actions: Action[] | null; next: number }>(`/hearth/v1/audit${asked}`);
  return (
    <>
      <h2>Who changed what</h2>
      <Show from={audit}>
        {({ actions, next }) => (
          <>
            <Table
              rows={actions ?? []}
              id={(action) => action.number + action.time + action.path}
              empty="Nothing has been changed."
              columns={{
                When: (action) => when(action.time),
                Token: (action) => action.token_name,
                Action: ({ method, path, detail = "" }) => `${method} ${path.split(account).at(-1)} ${detail}`,
              }}
            />
            <More cursor={next ? String(next) : undefined} />
          </>
        )}
      </Show>
    </>
  );
}

export function Usage({ session, account }: { session: Session; account: string }) {
  const usage = useLoad<Used>(path`/hearth/v1/accounts/${account}/usage`);
  return (
    <>
      <Heading title="Usage" />
      <Show from={usage}>
        {(used) => (
          <>
            <Quotas {...used} />
            <Counts {...used} />
          </>
        )}
      </Show>
      {allows(session, "storage") && allows(session, "zones") && <Audit account={account} />}
    </>
  );
}
