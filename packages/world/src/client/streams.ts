// The contract's Streamer. A reader asks for the next page only when it has used the last.

import type { Streamer } from "@workflow/world";
import { limits, type Segment } from "../protocol.ts";
import type { Connection } from "./connection.ts";

type Chunk = string | Uint8Array;

export function createStreamer(connection: Connection): Streamer {
  async function write(runId: string, name: string, writer: string, sequence: number, chunks: Chunk[]) {
    const parts = chunks.map((chunk) => (typeof chunk === "string" ? new TextEncoder().encode(chunk) : chunk));
    for (let i = 0; i < parts.length; i += limits.pageItems) {
      const group = parts.slice(i, i + limits.pageItems);
      const data = await connection.store(runId, group.length === 1 ? group[0] : Buffer.concat(group));
      await connection.run(
        runId,
        "write",
        { name, writer, sequence: sequence + i, sizes: group.map((part) => part.length), data },
        data.length,
      );
    }
  }

  async function close(runId: string, name: string) {
    await connection.run(runId, "close", { name });
  }

  async function* chunksOf(runId: string, segments: Segment[], from: number) {
    for (const { first, sizes, data } of segments) {
      const bytes = await connection.load(runId, data);
      let offset = 0;
      for (const [i, size] of sizes.entries()) {
        // A byte stream takes the whole buffer of what it is given.
        if (first + i >= from) yield { index: first + i, data: new Uint8Array(bytes.subarray(offset, offset + size)) };
        offset += size;
      }
    }
  }

  async function* follow(runId: string, name: string, from: number, signal: AbortSignal) {
    for (;;) {
      const { segments, count, done } = await connection.alone(
        runId,
        "read",
        { name, from, waitMs: limits.longPollMs },
        signal,
      );
      for await (const chunk of chunksOf(runId, segments, from)) {
        from = chunk.index + 1;
        if (chunk.data.length > 0) yield chunk.data;
      }
      if (done && (from >= count || segments.length === 0)) return;
    }
  }

  const streams: Streamer["streams"] = {
    createWriteSession: (runId, name, { writerId }) => ({
      write: (sequence, chunks) => write(runId, name, writerId, sequence, chunks),
      close: () => close(runId, name),
    }),
    write: (runId, name, chunk) => write(runId, name, crypto.randomUUID(), 0, [chunk]),
    writeMulti: (runId, name, chunks) => write(runId, name, crypto.randomUUID(), 0, chunks),
    close,
    async get(runId, name, startIndex = 0) {
      const from =
        startIndex < 0 ? Math.max(0, (await connection.run(runId, "read", { name })).count + startIndex) : startIndex;
      const stop = new AbortController();
      const chunks = follow(runId, name, from, stop.signal);
      return new ReadableStream(
        {
          async pull(controller) {
            const next = await chunks.next().catch((error) => {
              if (!stop.signal.aborted) throw error;
            });
            if (!next || stop.signal.aborted) return;
            if (next.done) controller.close();
            else controller.enqueue(next.value);
          },
          cancel: () => stop.abort(),
        },
        { highWaterMark: 0 },
      );
    },
    list: (runId) => connection.alone(runId, "streams", {}),
    async getChunks(runId, name, options) {
      const from = Number(options?.cursor ?? 0);
      const limit = Math.min(options?.limit ?? 100, limits.pageItems);
      const { segments, count, done } = await connection.alone(runId, "read", { name, from, limit });
      const data = [];
      let bytes = 0;
      for await (const chunk of chunksOf(runId, segments, from)) {
        bytes += chunk.data.length;
        if (data.push(chunk) >= limit || bytes > limits.callBytes) break;
      }
      const next = from + data.length;
      const hasMore = data.length > 0 && next < count;
      return { data, cursor: hasMore || (!done && next > 0) ? String(next) : null, hasMore, done };
    },
    async getInfo(runId, name) {
      const { count, done } = await connection.run(runId, "read", { name });
      return { tailIndex: count - 1, done };
    },
  };
  return { streams };
}
