// An account's Workflows, their instances, and an instance's steps.

import { useEffect, useState } from "preact/hooks";
import { cloudflare, path, query } from "./api";
import { millis, when } from "./format";
import { Show, useLoad } from "./load";
import { Choice, Heading, More, Pager, pageNumber, Table } from "./parts";
import { accountURL, parameter, workerURL } from "./router";
import { JSONCell } from "./value";

const pageSize = 50;

const Status = ({ status }: { status: string }) => (
  <span class={["errored", "terminated", "failed"].includes(status) ? "bad" : ""}>{status}</span>
);

interface Workflow {
  name: string;
  class_name: string;
  script_name: string;
}

function List({ account, api, url }: { account: string; api: string; url: string }) {
  const list = useLoad<Workflow[]>(api + query({ page: pageNumber(), per_page: pageSize }));
  return (
    <>
      <Heading title="Workflows" />
      <Show from={list}>
        {(workflows) => (
          <>
            <Table
              rows={workflows}
              id={({ name }) => name}
              empty="There are none. Deploy a Worker that has one."
              columns={{
                Workflow: ({ name }) => <a href={url + path`/${name}`}>{name}</a>,
                Worker: ({ script_name: name }) => <a href={workerURL({ account, name })}>{name}</a>,
                Class: (workflow) => workflow.class_name,
              }}
            />
            <Pager total={list.info?.total_count ?? 0} size={pageSize} />
          </>
        )}
      </Show>
    </>
  );
}

const statuses = ["queued", "running", "waiting", "paused", "complete", "errored", "terminated"];

/** It is not loaded again by itself, as each instance in the list is an object that must wake. */
function Instances({ name, api, url }: { name: string; api: string; url: string }) {
  const list = useLoad<{ id: string; status: string; created_on: string }[]>(
    `${api}/instances${query({ status: parameter("status"), cursor: parameter("cursor") })}`,
  );
  const cursor = list.info?.cursor;
  return (
    <>
      <Heading title={name}>
        <Choice
          label="Status"
          name="status"
          options={[["", "All"], ...statuses.map((s): [string, string] => [s, s])]}
        />
        <button type="button" onClick={list.reload}>
          Refresh
        </button>
      </Heading>
      <Show from={list}>
        {(instances) => (
          <Table
            rows={instances}
            id={({ id }) => id}
            empty={cursor ? "None of these matches. Older ones may." : "There are no such instances."}
            columns={{
              Instance: ({ id }) => <a href={url + path`/${id}`}>{id}</a>,
              Status: ({ status }) => <Status status={status} />,
              Made: (instance) => when(instance.created_on),
            }}
          />
        )}
      </Show>
      <More cursor={cursor} />
    </>
  );
}

interface Span {
  start: string | null;
  end: string | null;
  error?: { name?: string; message?: string } | null;
  output?: unknown;
}

interface Step extends Span {
  name: string;
  type: string;
  success?: boolean | null;
  attempts?: Span[];
}

interface Run extends Span {
  status: string;
  params: unknown;
  steps: Step[];
}

const Failure = ({ error }: Pick<Span, "error">) =>
  error && <pre class="bad">{[error.name, error.message].filter(Boolean).join(": ")}</pre>;

const took = ({ start, end }: Span) => start && end && millis(Date.parse(end) - Date.parse(start));

function Steps({ steps, isOver }: { steps: Step[]; isOver: boolean }) {
  const first = (pageNumber() - 1) * pageSize;
  const unfinished = isOver ? "cut short" : "under way";
  const statusOf = ({ end, success }: Step) => (end ? (success ? "complete" : "failed") : unfinished);
  const lastError = (step: Step) => step.error ?? step.attempts?.findLast(({ error }) => error)?.error;
  return (
    <>
      <Table
        rows={steps.slice(first, first + pageSize)}
        id={({ type, name }) => `${type} ${name}`}
        empty="It has begun no step."
        columns={{
          Step: ({ name }) => name,
          Kind: ({ type }) => type,
          Status: (step) => <Status status={statusOf(step)} />,
          Began: ({ start }) => start && when(start),
          Took: took,
          Tries: ({ attempts }) => attempts?.length,
          "Last error": (step) => Failure({ error: lastError(step) }),
          Output: ({ name, output }) => <JSONCell value={output} name={name} />,
        }}
      />
      <Pager total={steps.length} size={pageSize} />
    </>
  );
}

function Instance({ id, api }: { id: string; api: string }) {
  // Each look wakes the instance's object, and reads its whole log.
  const [isOver, setOver] = useState(false);
  const instance = useLoad<Run>(api + path`/instances/${id}`, isOver ? 0 : 5000);
  useEffect(() => setOver(Boolean(instance.data?.end)), [instance.data]);
  return (
    <>
      <Heading title={id} />
      <Show from={instance}>
        {(run) => (
          <>
            <Table
              rows={[run]}
              id={() => id}
              empty=""
              columns={{
                Status: ({ status }) => <Status status={status} />,
                Began: ({ start }) => start && when(start),
                Took: took,
                Parameters: ({ params }) => <JSONCell value={params} name="parameters" />,
                Output: run.status === "complete" && (({ output }) => <JSONCell value={output} name="output" />),
                Error: Boolean(run.error) && Failure,
              }}
            />
            <h2>Steps</h2>
            <Steps steps={run.steps} isOver={Boolean(run.end)} />
          </>
        )}
      </Show>
    </>
  );
}

export function Workflows({ account, path: [name, instance] }: { account: string; path: string[] }) {
  const api = `${cloudflare(account)}/workflows`;
  const url = `${accountURL(account)}/workflows`;
  if (!name) return <List account={account} api={api} url={url} />;
  if (!instance) return <Instances name={name} api={api + path`/${name}`} url={url + path`/${name}`} />;
  return <Instance id={instance} api={api + path`/${name}`} />;
}
