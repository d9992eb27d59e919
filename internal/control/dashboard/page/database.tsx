// Runs SQL in a D1 database.

import { useRef } from "preact/hooks";
import { Button, Outcome, useAction } from "./act";
import { change } from "./api";
import { fromBase64 } from "./content";
import { count } from "./format";
import { Table } from "./parts";
import { Cell } from "./value";

/** This is Inspected of runtime/workerd/js/inspect.ts. */
interface Result {
  columns: string[];
  rows: [kind: string, bytes: string][][];
  row_count: number;
  meta: { changes: number };
}

const firstQuery = "SELECT name, sql FROM sqlite_schema WHERE type = 'table'";

function Rows({ columns, rows, row_count, meta }: Result) {
  // Two columns may have one name, and an object would put the names that are numbers first.
  const cells = columns.map((name, i) => [
    columns.indexOf(name) === i && !/^\d+$/.test(name) ? name : `${name} (${i + 1})`,
    (row: number) => <Cell content={fromBase64(...rows[row][i])} name={name} />,
  ]);
  const cut = rows.length < row_count ? `, of which these are the first ${count(rows.length)}` : "";
  return (
    <div class="scroll">
      <p>{`Rows returned: ${count(row_count)}${cut}. Rows changed: ${count(meta.changes)}.`}</p>
      {rows.length > 0 && (
        <Table rows={[...rows.keys()]} id={(row) => row} empty="" columns={Object.fromEntries(cells)} />
      )}
    </div>
  );
}

export function Database({ api }: { api: string }) {
  const sql = useRef<HTMLTextAreaElement>(null);
  const action = useAction<Result[]>();
  const run = () => action.run(() => change("POST", `${api}/hearth_inspect`, { sql: sql.current?.value }));
  return (
    <>
      <textarea ref={sql} aria-label="SQL" rows={4} spellcheck={false} defaultValue={firstQuery} />
      <div class="bar">
        <Button onPress={run} isUnderWay={action.isUnderWay}>
          Run
        </Button>
        <span>It runs on the live database, as one transaction.</span>
      </div>
      <Outcome of={action}>{action.result?.length === 0 && "There was no statement to run."}</Outcome>
      {action.result?.map((result, i) => (
        <Rows key={i} {...result} />
      ))}
    </>
  );
}
