// A stream is a row for each write. The bytes of a large one are in R2.

import { decode, encode, limits, type Operations, type Payload, type Read } from "../protocol.ts";
import type { Stream } from "./entities.ts";
import { checkName, pageSize, Refusal, type Run } from "./run.ts";

export const streamSchema = `CREATE TABLE segments (run TEXT, name TEXT, last INTEGER, sizes BLOB, data BLOB,
  PRIMARY KEY (run, name, last)) WITHOUT ROWID;`;

/** A write that is sent again is known as such unless so many other writers came between. */
const rememberedWriters = 64;

interface SegmentRow {
  last: number;
  sizes: Uint8Array;
  data: Payload;
}

const find = (run: Run, name: string): Stream =>
  run.get("stream", checkName("A stream's name", name)) ?? { count: 0, done: false, writers: [] };

function save(run: Run, name: string, stream: Stream): null {
  run.put("stream", name, stream);
  // A stream may come before its run, or without one. Retention must still find it.
  if (!run.record) run.sql.run("INSERT OR IGNORE INTO runs VALUES (?, NULL, ?, 1)", run.id, +run.now);
  return null;
}

export function write(run: Run, { name, writer, sequence, sizes, data }: Operations["write"][0]): null {
  const stream = find(run, name);
  if (sizes.length === 0 || stream.writers.some(([id, next]) => id === writer && sequence < next)) return null;
  if (run.record?.notes.purged) throw new Refusal("expired", `Workflow run "${run.id}" keeps no data after its end`);
  // A step that is tried again writes to what it has closed. Readers have ended by then.
  if (stream.done) return null;
  stream.count += sizes.length;
  stream.writers = stream.writers.filter(([id]) => id !== writer).slice(1 - rememberedWriters);
  stream.writers.push([writer, sequence + sizes.length]);
  run.sql.run("INSERT INTO segments VALUES (?, ?, ?, ?, ?)", run.id, name, stream.count - 1, encode(sizes), data);
  return save(run, name, stream);
}

export const close = (run: Run, name: string) => save(run, name, { ...find(run, name), done: true });

/** Without from, it only counts. */
export function read(run: Run, { name, from, limit }: Operations["read"][0]): Read {
  const { count, done } = find(run, name);
  const result: Read = { segments: [], count, done: done || Boolean(run.record?.notes.purged) };
  if (from === undefined) return result;
  const query = "SELECT last, sizes, data FROM segments WHERE run = ? AND name = ? AND last >= ? ORDER BY last LIMIT ?";
  let bytes = 0;
  for (const row of run.sql.rows<SegmentRow>(query, run.id, name, from, pageSize(limit))) {
    const sizes = decode<number[]>(row.sizes);
    result.segments.push({ first: row.last + 1 - sizes.length, sizes, data: row.data });
    bytes += row.data.length + row.sizes.length;
    if (bytes > limits.pageBytes || row.last + 1 >= from + pageSize(limit)) break;
  }
  return result;
}
