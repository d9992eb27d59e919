// A Worker's deployments, and the way back to one.

import { useEffect, useRef, useState } from "preact/hooks";
import { post, query, useLoad } from "./api";
import { when } from "./format";
import { Pager, pageNumber, Show, Table } from "./parts";

interface Deployment {
  id: string;
  created_on: string;
  author_email: string;
  annotations?: Record<string, string>;
  versions: { version_id: string; percentage: number }[];
}

const pageSize = 20;
/** The second click of a double one can land on the question, and must not answer it. */
const readingMs = 600;

const describe = ({ versions }: Deployment) =>
  versions.map((v) => `${v.version_id.slice(0, 8)} at ${v.percentage}%`).join(", ");

function Question({ text, answer }: { text: string; answer: (isConfirmed: boolean) => void }) {
  const dialog = useRef<HTMLDialogElement>(null);
  const [isRead, setRead] = useState(false);
  useEffect(() => {
    dialog.current?.showModal();
    const timer = setTimeout(() => setRead(true), readingMs);
    return () => clearTimeout(timer);
  }, []);
  return (
    <dialog
      ref={dialog}
      aria-labelledby="question"
      onClose={(event) => answer(event.currentTarget.returnValue === "yes")}
    >
      <p id="question">{text}</p>
      <form method="dialog" class="bar" onSubmit={(event) => isRead || event.preventDefault()}>
        <button type="submit">Cancel</button>
        <button type="submit" value="yes" disabled={!isRead}>
          Confirm
        </button>
      </form>
    </dialog>
  );
}

export function Deployments({ name, script, mayChange }: { name: string; script: string; mayChange: boolean }) {
  const page = pageNumber();
  const list = useLoad<{ deployments: Deployment[] }>(
    `${script}/deployments${query({ page, per_page: pageSize })}`,
    2000,
  );
  const [chosen, choose] = useState<Deployment>();
  const [outcome, setOutcome] = useState("");
  const rollBack = async (to: Deployment) => {
    try {
      const annotations = { "workers/message": "Rolled back in the dashboard" };
      await post(`${script}/deployments`, { versions: to.versions, annotations });
      setOutcome(`Rolled back to ${describe(to)}.`);
      list.reload();
    } catch (error) {
      setOutcome((error as Error).message);
    }
  };
  const live = page === 1 ? list.data?.deployments[0] : undefined;
  const state = (d: Deployment) => {
    if (d === live) return <b>Live</b>;
    return (
      mayChange && (
        <button type="button" onClick={() => choose(d)}>
          Roll back
        </button>
      )
    );
  };
  return (
    <>
      <p class="notice" role="status">
        {outcome}
      </p>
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
      {chosen && (
        <Question
          text={`Roll ${name} back to ${describe(chosen)}? That does not undo what it has written.`}
          answer={(isConfirmed) => {
            choose(undefined);
            if (isConfirmed) rollBack(chosen);
          }}
        />
      )}
    </>
  );
}
