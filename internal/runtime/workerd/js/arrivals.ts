// Which calls have reached their objects in this host. order.ts says why a caller asks.

/** A fetch for an object has its call's ID in the first header. With the second it only asks about a call. */
export const callHeader = "Hearth-Call";
export const awaitsHeader = "Hearth-Awaits";

/** A caller asks just after its call, so only the last few thousand are kept. */
const generationSize = 2048;
let newer = new Set<string>();
let older = new Set<string>();

export function noteArrival(call: string): void {
  if (newer.size === generationSize) {
    older = newer;
    newer = new Set();
  }
  newer.add(call);
}

export const hasArrived = (call: string): boolean => newer.has(call) || older.has(call);

/** The statuses of the answer. */
export const [arrived, notYet] = [204, 205];
