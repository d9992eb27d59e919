// The format of a snapshot: the length of its header, the header as JSON, and runs of the interpreter's
// pages, each compressed by itself. Only the code that made a snapshot ever reads it, so it has no version.

import guard from "hearth:python";
import type { Libraries } from "./libraries";
import { release } from "./parts";
import type { Emscripten } from "./pyodide";

const pageSize = 4096;
/** A start holds one run at a time, beside the memory itself. */
const maxRun = 256 << 10;

/** What an interpreter has outside its memory. */
export interface Outside {
  /** The JavaScript objects that Python holds. */
  held: object;
  libraries: Libraries;
}

interface Header extends Outside {
  memorySize: number;
  runs: [address: number, size: number, compressedSize: number][];
}

/** Lists the addresses of the pages that differ from those of a new instance, whose memory may be smaller. */
function changedPages(memory: Uint8Array, initial: Uint8Array): number[] {
  const words = new Int32Array(memory.buffer);
  const initialWords = new Int32Array(words.length);
  initialWords.set(new Int32Array(initial.buffer));
  const wordsPerPage = pageSize / words.BYTES_PER_ELEMENT;
  const changed = [];
  for (let at = 0; at < words.length; at++) {
    if (words[at] === initialWords[at]) continue;
    const page = Math.floor(at / wordsPerPage);
    changed.push(page * pageSize);
    at = (page + 1) * wordsPerPage - 1;
  }
  return changed;
}

/** initial is the memory that every start has before it restores anything. */
export function encode(memory: Uint8Array, initial: Uint8Array, outside: Outside): Blob {
  const runs: Header["runs"] = [];
  for (const page of changedPages(memory, initial)) {
    const last = runs.at(-1);
    if (last && last[0] + last[1] === page && last[1] < maxRun) last[1] += pageSize;
    else runs.push([page, pageSize, 0]);
  }
  const contents = runs.map((run) => {
    const content = guard.compress(memory.subarray(run[0], run[0] + run[1]));
    run[2] = content.byteLength;
    return content;
  });
  const header = new TextEncoder().encode(JSON.stringify({ ...outside, memorySize: memory.length, runs }));
  return new Blob([Uint32Array.of(header.length), header, ...contents]);
}

/** Writes the pages into a new instance. */
export function restoreMemory(module: Emscripten, snapshot: ArrayBuffer): Outside {
  const [headerSize] = new Uint32Array(snapshot, 0, 1);
  let offset = Uint32Array.BYTES_PER_ELEMENT;
  const take = (length: number) => {
    offset += length;
    return new Uint8Array(snapshot, offset - length, length);
  };
  const { memorySize, runs, ...outside }: Header = JSON.parse(new TextDecoder().decode(take(headerSize)));
  if (memorySize > module.HEAPU8.length) module.growMemory(memorySize);
  for (const [address, size, compressedSize] of runs) {
    const pages = guard.decompress(take(compressedSize), size);
    module.HEAPU8.set(new Uint8Array(pages), address);
    release(pages);
  }
  return outside;
}
