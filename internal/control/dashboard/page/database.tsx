// Runs SQL in a D1 database.

import { useState } from "preact/hooks";
import { post } from "./api";
import { count } from "./format";
import { Table } from "./parts";

interface Result {
  results: { columns: string[]; rows: unknown[][] };
  meta: { changes?: number };
}

const shownRows = 500;
const firstQuery = "SELECT name, sql FROM sqlite_schema WHERE type = 'table'";

function Rows({ results: { columns, rows }, meta }: Result) {
  const textOf = (value: unknown) => (typeof value === "string" ? value : JSON.stringify(value)).slice(0, 2000);
  // Two columns may have one name.
  const cells = columns.map((name, i) => [
    columns.indexOf(name) === i && !/^\d+$/.test(name) ? name : `${name} (${i + 1})`,
    (row: number) => textOf(rows[row][i]),
  ]);
  return (
    <div class="scroll">
      {rows.length > shownRows && (
        <p>
          These are the first {shownRows} of {count(rows.length)} rows.
        </p>
      )}
      <Table
        rows={[...rows.slice(0, shownRows).keys()]}
        id={(row) => row}
        empty={`No rows came back, and ${count(meta.changes)} were changed.`}
        columns={Object.fromEntries(cells)}
      />
    </div>
  );
}

export function Database({ api }: { api: string }) {
  const [outcome, setOutcome] = useState<{ results?: Result[]; error?: string; isRunning?: boolean }>({});
  const run = async (form: HTMLFormElement) => {
    if (outcome.isRunning) return;
    setOutcome({ isRunning: true });
    try {
      setOutcome({ results: await post(`${api}/raw`, { sql: new FormData(form).get("sql") }) });
    } catch (error) {
      setOutcome({ error: (error as Error).message });
    }
  };
  return (
    <>
      <form
        onSubmit={(event) => {
          event.preventDefault();
          run(event.currentTarget);
        }}
      >
        <textarea name="sql" aria-label="SQL" rows={4} spellcheck={false} defaultValue={firstQuery} />
        <div class="bar">
          <button type="submit">Run</button>
          <span>{outcome.isRunning ? "Running…" : "It runs on the live database, as one transaction."}</span>
        </div>
      </form>
      <p class="bad notice" role="status">
        {outcome.error}
      </p>
      {outcome.results?.map((result, i) => (
        <Rows key={i} {...result} />
      ))}
    </>
  );
}
