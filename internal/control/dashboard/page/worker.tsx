// One Worker's pages.

import { cloudflare, path, query } from "./api";
import { Background } from "./background";
import { Deployments } from "./deployments";
import { count, millis } from "./format";
import { LiveLogs } from "./live";
import { Show, useLoad } from "./load";
import { Errors, Logs } from "./logs";
import { Choice, Heading, Marked, Table, Tabs } from "./parts";
import { Plot } from "./plot";
import { parameter, workerURL } from "./router";
import { allows, type Figure, type Session, type WorkerName } from "./types";
import { JSONCell } from "./value";

interface Series {
  start: string;
  step_seconds: number;
  steps: Figure[];
  total: Figure;
}

const periods: [string, string][] = [
  ["1", "The last hour"],
  ["24", "The last day"],
  ["168", "The last 7 days"],
  ["720", "The last 30 days"],
];

function Plots({ start, step_seconds, steps, total }: Series) {
  const times = steps.map((_, i) => Date.parse(start) / 1000 + i * step_seconds);
  const each = step_seconds === 60 ? "a minute" : "an hour";
  const counts = (name: keyof Figure) => steps.map((step) => step[name] ?? 0);
  const inMillis = (name: keyof Figure) => counts(name).map((nanoseconds) => nanoseconds / 1e6);
  const waited = (what: string, requests = 0, nanoseconds = 0) =>
    `${count(requests)} waited for ${what}${requests ? `, for ${millis(nanoseconds / 1e6)} in all` : ""}`;
  const latencies = (name: keyof Figure) => steps.map((step) => step[name] ?? null);
  return (
    <div class="cards">
      <Plot
        title={`Requests ${each}`}
        summary={
          <>
            {count(total.requests)} requests, <Marked n={total.errors} /> errors
          </>
        }
        times={times}
        series={{ requests: counts("requests"), errors: counts("errors") }}
        format={count}
      />
      <Plot
        title="Time to the response"
        summary={
          total.p50_ms ? `Half within ${millis(total.p50_ms)}, 99% within ${millis(total.p99_ms)}` : "No requests"
        }
        times={times}
        series={{ "50%": latencies("p50_ms"), "90%": latencies("p90_ms"), "99%": latencies("p99_ms") }}
        format={millis}
      />
      <Plot
        title={`Waits ${each}`}
        summary={`${waited("code", total.code_waits, total.code_wait_ns)}; ${waited("data", total.data_waits, total.data_wait_ns)}`}
        times={times}
        series={{ "code: a start or a thaw": inMillis("code_wait_ns"), "data: a wake": inMillis("data_wait_ns") }}
        format={millis}
      />
      <Plot
        title={`CPU ${each}`}
        summary={`${millis((total.cpu_ns ?? 0) / 1e6)} in all`}
        times={times}
        series={{ CPU: inMillis("cpu_ns") }}
        format={millis}
      />
      <Plot
        title={`Starts ${each}`}
        summary={
          <>
            {count(total.starts)} starts, <Marked n={total.kills} /> kills
          </>
        }
        times={times}
        series={{ starts: counts("starts"), kills: counts("kills") }}
        format={count}
      />
    </div>
  );
}

function Health({ worker, api }: { worker: WorkerName; api: string }) {
  const hours = parameter("hours") || "1";
  const series = useLoad<Series>(`${api}/figures${query({ hours })}`, hours === "1" ? 3000 : 60_000);
  return (
    <>
      <div class="bar">
        <Choice label="Period" name="hours" options={periods} />
      </div>
      <Show from={series}>{Plots}</Show>
      <h2>Errors, by cause</h2>
      <Errors worker={worker} api={api} since={`${hours}h`} counted={series.data && (series.data.total.errors ?? 0)} />
    </>
  );
}

interface Triggers {
  host?: string;
  routes: string[];
  domains: string[];
  crons: string[];
  queues: string[];
}

type Binding = { name: string; type: string } & Record<string, unknown>;

function Settings({ api, script }: { api: string; script: string }) {
  const triggers = useLoad<Triggers>(api, 5000);
  const settings = useLoad<{ bindings?: Binding[] }>(`${script}/settings`, 5000);
  const rowsOf = ({ host, routes, domains, crons, queues }: Triggers) =>
    Object.entries({
      Hostname: host ? [host] : [],
      Route: routes,
      "Custom domain": domains,
      "Cron trigger": crons,
      Queue: queues,
    }).flatMap(([kind, values]) => values.map((value) => ({ kind, value })));
  const describe = ({ name: _, type: __, ...rest }: Binding) =>
    Object.entries(rest).map(([field, value]) => (
      <div key={field}>
        {field}: <JSONCell value={value} name={field} />
      </div>
    ));
  return (
    <>
      <h2>Routes and triggers</h2>
      <Show from={triggers}>
        {(found) => (
          <Table
            rows={rowsOf(found)}
            id={({ kind, value }) => kind + value}
            empty="Only other Workers can call it."
            columns={{ Kind: (row) => row.kind, Value: (row) => row.value }}
          />
        )}
      </Show>
      <h2>Bindings</h2>
      <Show from={settings}>
        {({ bindings }) => (
          <Table
            rows={bindings ?? []}
            id={(binding) => binding.name}
            empty="It has none."
            columns={{ Name: (binding) => binding.name, Type: (binding) => binding.type, To: describe }}
          />
        )}
      </Show>
    </>
  );
}

export const workerTabs = [undefined, "logs", "live", "background", "deployments", "settings"];

export function WorkerPage({ session, worker, tab }: { session: Session; worker: WorkerName; tab?: string }) {
  const { account, namespace, name } = worker;
  const api = workerURL(worker).replace("/dashboard/", "/hearth/v1/");
  const scripts = `${cloudflare(account)}/workers${namespace ? path`/dispatch/namespaces/${namespace}` : ""}`;
  const script = scripts + path`/scripts/${name}`;
  const url = workerURL(worker);
  return (
    <>
      <Heading title={namespace ? `${namespace}/${name}` : name} />
      <Tabs
        label="The Worker's pages"
        links={{
          Health: url,
          Logs: `${url}/logs`,
          "Live logs": `${url}/live`,
          Background: !namespace && `${url}/background`,
          Deployments: !namespace && `${url}/deployments`,
          Settings: `${url}/settings`,
        }}
      />
      {!tab && <Health worker={worker} api={api} />}
      {tab === "logs" && <Logs api={api} />}
      {tab === "live" && <LiveLogs script={script} />}
      {tab === "background" && <Background api={api} />}
      {tab === "deployments" && (
        <Deployments name={name} script={script} mayChange={allows(session, "workers", true)} />
      )}
      {tab === "settings" && <Settings api={api} script={script} />}
    </>
  );
}
