// The list of Workers.

import type { ComponentChild } from "preact";
import { query, useLoad } from "./api";
import { bytes, count, millis } from "./format";
import { Heading, Marked, Pager, pageNumber, Search, Show, Table } from "./parts";
import { parameter, workerURL } from "./router";
import type { Overview, Session, Worker } from "./types";

function describeInstances({ instances, frozen }: Worker): string {
  const parts = Object.entries(instances ?? {}).map(
    ([node, n]) => `${n} on ${node}${frozen?.[node] ? ` (${frozen[node]} frozen)` : ""}`,
  );
  return parts.join(", ") || "none";
}

function Name(w: Worker) {
  return w.storage ? w.name : <a href={workerURL(w)}>{w.namespace ? `${w.namespace}/${w.name}` : w.name}</a>;
}

export function Workers({ session }: { session: Session }) {
  const { operator } = session.token;
  const search = parameter("search");
  const asked = query({ only: "workers", search, account: parameter("account"), page: pageNumber() });
  const overview = useLoad<Overview>(`/hearth/v1/overview${asked}`, 2000);
  const known = (figure: (w: Worker) => ComponentChild) => (w: Worker) =>
    w.storage || overview.data?.last_hour_unknown ? "–" : figure(w);
  return (
    <>
      <Heading title="Workers">
        <Search label={operator ? "Find a Worker or an account" : "Find a Worker"} />
      </Heading>
      <p>Those that are running come first. Requests, errors, kills and latency are for the last hour.</p>
      {overview.data?.last_hour_unknown && <p class="bad">The store is slow or down, so those are not known.</p>}
      <Show from={overview}>
        {({ workers, worker_count }) => (
          <>
            <Table
              rows={workers}
              id={(w) => w.key}
              empty={search ? "No Worker matches." : "There are none yet. Deploy one with: npx wrangler deploy"}
              columns={{
                Worker: Name,
                Account: operator && ((w) => w.account_name),
                Requests: known((w) => count(w.last_hour.requests)),
                Errors: known((w) => <Marked n={w.last_hour.errors} />),
                Kills: known((w) => <Marked n={w.last_hour.kills} />),
                "99% within": known((w) => (w.last_hour.p99_ms ? millis(w.last_hour.p99_ms) : "–")),
                Home: operator && ((w) => w.home),
                Instances: describeInstances,
                Memory: (w) => (w.instances ? bytes(w.memory_bytes) : "–"),
              }}
            />
            <Pager total={worker_count} size={100} />
          </>
        )}
      </Show>
    </>
  );
}
