// Which calls have reached their objects in this host. order.ts says why a caller asks.

import { NativePromise } from "./natives";

/** A fetch for an object has its call's ID in the first header. With the second it only asks about a call. */
export const callHeader = "Hearth-Call";
export const awaitsHeader = "Hearth-Awaits";

/** A caller asks only about a call that it has no answer to. So the calls that run are kept, and the last few thousand. */
const running = new Set<string>();
const generationSize = 2048;
let newer = new Set<string>();
let older = new Set<string>();

/** Runs a call that has arrived. */
export function arrive<T>(call: string | undefined, run: () => T): T {
  if (!call) return run();
  if (newer.size === generationSize) {
    older = newer;
    newer = new Set();
  }
  newer.add(call);
  const result = run();
  if (result instanceof NativePromise) {
    const end = () => running.delete(call);
    running.add(call);
    result.then(end, end);
  }
  return result;
}

export const hasArrived = (call: string): boolean => newer.has(call) || older.has(call) || running.has(call);

/** The statuses of the answer. */
export const [arrived, notYet] = [204, 205];
