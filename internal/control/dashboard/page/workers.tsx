// The list of Workers.

import type { ComponentChild } from "preact";
import { query } from "./api";
import { bytes, count, millis } from "./format";
import { Show, useLoad } from "./load";
import { Heading, Marked, Pager, pageNumber, Search, Table } from "./parts";
import { parameter, withParameters, workerURL } from "./router";
import type { Overview, Session, Worker } from "./types";

function describeInstances({ instances, frozen }: Worker): string {
  const parts = Object.entries(instances ?? {}).map(
    ([node, n]) => `${n} on ${node}${frozen?.[node] ? ` (${frozen[node]} frozen)` : ""}`,
  );
  return parts.join(", ") || "none";
}

function Name(w: Worker) {
  if (w.built_in) return <span class="faint">Storage: {w.built_in}</span>;
  return <a href={workerURL(w)}>{w.namespace ? `${w.namespace}/${w.name}` : w.name}</a>;
}

export function Workers({ session, accountName }: { session: Session; accountName: string }) {
  const { operator } = session.token;
  const search = parameter("search");
  const asked = query({ only: "workers", search, account: parameter("account"), page: pageNumber() });
  const overview = useLoad<Overview>(`/hearth/v1/overview${asked}`, 2000);
  const known = (figure: (w: Worker) => ComponentChild) => (w: Worker) =>
    w.built_in || overview.data?.last_hour_unknown ? "–" : figure(w);
  return (
    <>
      <Heading title="Workers">
        <Search label={operator ? "Find a Worker or an account" : "Find a Worker"} />
      </Heading>
      {operator && parameter("account") && (
        <p>
          These are only of the account <b>{accountName}</b>.{" "}
          <a href={withParameters({ account: "", page: "" })}>Show all accounts</a>
        </p>
      )}
      <p>Those with most requests come first. Requests, errors, kills and latency are for the last hour.</p>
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
