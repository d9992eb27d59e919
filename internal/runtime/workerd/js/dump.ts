// Writes a database as SQL statements, which D1 and SQLite's own shell both take.

/** The dump_options of Cloudflare's API. */
export interface DumpOptions {
  no_schema?: boolean;
  no_data?: boolean;
  tables?: string[];
}

type Part = { type: string; name: string; tbl_name: string; sql: string };

export const quoteName = (name: string): string => `"${name.replaceAll('"', '""')}"`;

const quoteBlob = (bytes: Uint8Array): string => `X'${bytes.toHex()}'`;

function quoteText(text: string): string {
  // No literal can hold a NUL, and tools that read lines drop carriage returns.
  if (text.includes("\0") || text.includes("\r")) return `CAST(${quoteBlob(new TextEncoder().encode(text))} AS TEXT)`;
  return `'${text.replaceAll("'", "''")}'`;
}

/** JavaScript would round a large integer, and not tell 1 from 1.0. So SQLite writes numbers, and marks text. */
const exactly = (column: string): string =>
  `CASE typeof(${column}) WHEN 'blob' THEN ${column} WHEN 'text' THEN ':' || ${column} ELSE quote(${column}) END`;

function literal(cell: SqlStorageValue): string {
  if (typeof cell !== "string") return quoteBlob(new Uint8Array(cell as ArrayBuffer));
  return cell.startsWith(":") ? quoteText(cell.slice(1)) : cell;
}

const moduleOf = (table: Part): string | undefined =>
  /^CREATE VIRTUAL TABLE\s[^(]*?\sUSING\s+(\w+)/i.exec(table.sql)?.[1].toLowerCase();

/** Where a full-text index has its text: "" for nowhere, another table's name, or undefined for in itself. */
function contentOf(table: Part): string | undefined {
  return /[(,]\s*content\s*=\s*([^\s,)]*)/i.exec(table.sql)?.[1].replace(/^(''|"")$/, "");
}

/** Returns the parts of the schema that a dump has. It throws if that cannot be made. */
export function planDump(sql: SqlStorage, { tables = [], no_data }: DumpOptions): Part[] {
  const shadows = new Set<SqlStorageValue>();
  for (const { name, type } of sql.exec("PRAGMA table_list")) if (type === "shadow") shadows.add(name);
  const all = sql
    .exec<Part>("SELECT type, name, tbl_name, sql FROM sqlite_schema WHERE sql NOT NULL ORDER BY rowid")
    .toArray()
    .filter(({ tbl_name }) => !shadows.has(tbl_name) && !/^(_cf_|sqlite_)/.test(tbl_name));
  const absent = tables.find((name) => !all.some((part) => part.name === name));
  if (absent !== undefined) throw new Error(`no such table: ${absent}`);
  const parts = all.filter(
    (part) => tables.length === 0 || tables.includes(part.name) || tables.includes(part.tbl_name),
  );
  const textless = parts.find((part) => moduleOf(part) === "fts5" && contentOf(part) === "");
  if (textless && !no_data) {
    throw new Error(
      `The full-text index ${textless.name} keeps no text to export. Name the other tables with --table.`,
    );
  }
  return parts;
}

function* rowsOf(sql: SqlStorage, table: string, withRowid: boolean): Generator<string> {
  // This leaves out generated columns.
  const columns = Array.from(sql.exec<{ name: string }>(`PRAGMA table_info(${quoteName(table)})`), (c) =>
    quoteName(c.name),
  );
  if (withRowid) columns.unshift("rowid");
  const insert = `INSERT INTO ${quoteName(table)} (${columns.join(",")}) VALUES(`;
  for (const row of sql.exec(`SELECT ${columns.map(exactly).join(",")} FROM ${quoteName(table)}`).raw()) {
    yield `${insert}${row.map(literal).join(",")});`;
  }
}

/** Reports whether a table's rows have a rowid that no column shows. */
function hasHiddenRowid(sql: SqlStorage, table: string): boolean {
  const columns = sql
    .exec<{ name: string; type: string; pk: number }>(`PRAGMA table_info(${quoteName(table)})`)
    .toArray();
  const keys = columns.filter((column) => column.pk > 0);
  const isShown =
    (keys.length === 1 && /^integer$/i.test(keys[0].type)) || columns.some(({ name }) => /^rowid$/i.test(name));
  return !isShown && !sql.exec(`PRAGMA table_list(${quoteName(table)})`).toArray()[0].wr;
}

function* textIndexOf(sql: SqlStorage, table: Part): Generator<string> {
  const name = quoteName(table.name);
  const settings = sql.exec(`SELECT quote(k), quote(v) FROM ${quoteName(`${table.name}_config`)} WHERE k != 'version'`);
  for (const [key, value] of settings.raw()) yield `INSERT INTO ${name} (${name}, rank) VALUES(${key}, ${value});`;
  if (contentOf(table) === undefined) yield* rowsOf(sql, table.name, true);
  else yield `INSERT INTO ${name} (${name}) VALUES('rebuild');`;
}

function* countersOf(sql: SqlStorage, tables: Part[]): Generator<string> {
  if (sql.exec("SELECT 1 FROM sqlite_schema WHERE name = 'sqlite_sequence'").toArray().length === 0) return;
  for (const { name, last } of sql.exec<{ name: string; last: string }>(
    "SELECT name, quote(seq) AS last FROM sqlite_sequence",
  )) {
    if (!tables.some((table) => table.name === name)) continue;
    yield `DELETE FROM sqlite_sequence WHERE name = ${quoteText(name)};`;
    yield `INSERT INTO sqlite_sequence (name, seq) VALUES(${quoteText(name)}, ${last});`;
  }
}

/**
 * Every table comes before any row, as a row's foreign key needs its parent table, and a unique index may
 * be that parent's key. Triggers come after the rows, which must not fire them.
 */
export function* dump(sql: SqlStorage, options: DumpOptions): Generator<string> {
  const parts = planDump(sql, options);
  const tables = parts.filter((part) => part.type === "table");
  const create = function* (wanted: (part: Part) => boolean) {
    // A comment at the end of the text would swallow the semicolon.
    if (!options.no_schema)
      for (const { sql } of parts.filter(wanted)) yield /--.*$/.test(sql) ? `${sql}\n;` : `${sql};`;
  };
  const isUnique = (part: Part) => part.sql.startsWith("CREATE UNIQUE INDEX");

  yield "PRAGMA defer_foreign_keys=TRUE;";
  yield* create((part) => part.type === "table");
  yield* create((part) => isUnique(part) || part.type === "view");
  if (!options.no_data) {
    // Apps join a full-text index to a table by its rowids.
    const needsRowids = tables.some((table) => moduleOf(table) === "fts5");
    for (const table of tables) {
      if (moduleOf(table)?.startsWith("fts5")) continue;
      yield* rowsOf(sql, table.name, needsRowids && hasHiddenRowid(sql, table.name));
    }
    for (const table of tables) {
      if (moduleOf(table) === "fts5") yield* textIndexOf(sql, table);
    }
    yield* countersOf(sql, tables);
  }
  yield* create((part) => (part.type === "index" && !isUnique(part)) || part.type === "trigger");
}
