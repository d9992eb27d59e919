// Runs a statement for the dashboard, which must show each cell as SQLite has it.
// JavaScript would round a large integer, and not tell 1 from 1.0, so SQLite itself writes the cells out.

/** A cell's kind, and its bytes in base64. A number's bytes are its digits. */
type Cell = [kind: string, bytes: string];

export interface Statement {
  sql: string;
  params?: SqlStorageValue[];
}

export interface Inspected {
  columns: string[];
  /** The first rows, of row_count. */
  rows: Cell[][];
  row_count: number;
  meta: { changes: number; rows_read: number; rows_written: number };
}

const maxRows = 500;
/** A call's statements share this. No further row is kept once their cells have so many bytes in base64. */
const maxBytes = 8 * 2 ** 20;

const encoder = new TextEncoder();
const decoder = new TextDecoder();
const colon = ":".charCodeAt(0);

const written = (column: string): string =>
  `CAST(typeof(${column}) || ':' || iif(typeof(${column}) IN ('text', 'blob'), ${column}, quote(${column})) AS BLOB)`;

function fromWritten(value: SqlStorageValue): Cell {
  const bytes = new Uint8Array(value as ArrayBuffer);
  const at = bytes.indexOf(colon);
  return [decoder.decode(bytes.subarray(0, at)), bytes.subarray(at + 1).toBase64()];
}

/** This is for a statement that can be no subquery, such as a PRAGMA or one with RETURNING. */
function fromJavaScript(value: SqlStorageValue): Cell {
  if (value instanceof ArrayBuffer) return ["blob", new Uint8Array(value).toBase64()];
  const bytes = encoder.encode(String(value)).toBase64();
  if (value === null) return ["null", bytes];
  if (typeof value === "string") return ["text", bytes];
  return [Number.isInteger(value) && !Number.isSafeInteger(value) ? "rounded" : "number", bytes];
}

/** Returns the names of a query's columns without running it, or nothing if the statement can be no subquery. */
function columnsOf(sql: SqlStorage, { sql: text, params = [] }: Statement): string[] | undefined {
  try {
    const cursor = sql.exec(`WITH hearth_rows AS (${text}) SELECT * FROM hearth_rows LIMIT 0`, ...params);
    cursor.toArray();
    return cursor.columnNames;
  } catch {
    return undefined;
  }
}

function writtenOut(query: string, columns: string[]): string {
  const names = columns.map((_, i) => `c${i}`);
  // The OFFSET keeps SQLite from working a cell out anew for each use, which would differ for random().
  const rows = "SELECT * FROM hearth_rows LIMIT -1 OFFSET 0";
  return `WITH hearth_rows(${names}) AS (${query}) SELECT ${names.map(written)} FROM (${rows})`;
}

export function inspect(sql: SqlStorage, statements: Statement[]): Inspected[] {
  const totalChanges = () => sql.exec<{ n: number }>("SELECT total_changes() AS n").one().n;
  let bytes = 0;
  return statements.map((statement) => {
    const changesBefore = totalChanges();
    const columns = columnsOf(sql, statement);
    const cursor = sql.exec(columns ? writtenOut(statement.sql, columns) : statement.sql, ...(statement.params ?? []));
    const rows: Cell[][] = [];
    let count = 0;
    for (const row of cursor.raw()) {
      count++;
      if (count > maxRows || bytes > maxBytes) continue;
      const cells = row.map(columns ? fromWritten : fromJavaScript);
      for (const [, text] of cells) bytes += text.length;
      rows.push(cells);
    }
    const changes = totalChanges() - changesBefore;
    const meta = { changes, rows_read: cursor.rowsRead, rows_written: cursor.rowsWritten };
    return { columns: columns ?? cursor.columnNames, rows, row_count: count, meta };
  });
}
