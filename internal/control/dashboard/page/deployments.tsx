// A Worker's deployments, and the way back to one.

import { useState } from "preact/hooks";
import { Button, Confirm, type Question } from "./act";
import { change, query } from "./api";
import { when } from "./format";
import { Show, useLoad } from "./load";
import { Pager, pageNumber, Table } from "./parts";

interface Deployment {
  id: string;
  created_on: string;
  author_email: string;
  annotations?: Record<string, string>;
  versions: { version_id: string; percentage: number }[];
}

const pageSize = 20;

const describe = ({ versions }: Deployment) =>
  versions.map((v) => `${v.version_id.slice(0, 8)} at ${v.percentage}%`).join(", ");

export function Deployments({ name, script, mayChange }: { name: string; script: string; mayChange: boolean }) {
  const page = pageNumber();
  const list = useLoad<{ deployments: Deployment[] }>(
    `${script}/deployments${query({ page, per_page: pageSize })}`,
    2000,
  );
  const [question, ask] = useState<Question>();
  const rollBack = (to: Deployment): Question => ({
    text: `Roll ${name} back to ${describe(to)}? That does not undo what it has written.`,
    async work() {
      const annotations = { "workers/message": "Rolled back in the dashboard" };
      await change("POST", `${script}/deployments`, { versions: to.versions, annotations });
      list.reload();
      return `Rolled back to ${describe(to)}.`;
    },
  });
  const live = page === 1 ? list.data?.deployments[0] : undefined;
  const state = (d: Deployment) => {
    if (d === live) return <b>Live</b>;
    return mayChange && <Button onPress={() => ask(rollBack(d))}>Roll back</Button>;
  };
  return (
    <>
      <Show from={list}>
        {({ deployments }) => (
          <>
            <Table
              rows={deployments}
              id={(d) => d.id}
              empty="It has not been deployed."
              columns={{
                When: (d) => when(d.created_on),
                Versions: describe,
                By: (d) => d.author_email,
                Message: (d) => d.annotations?.["workers/message"],
                State: state,
              }}
            />
            <Pager total={list.info?.total_count ?? 0} size={pageSize} />
          </>
        )}
      </Show>
      {question && <Confirm question={question} onClose={() => ask(undefined)} />}
    </>
  );
}
