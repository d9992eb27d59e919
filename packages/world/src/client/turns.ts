// The SDK writes all the steps of a fan-out at once. One that waits here takes far less memory than one that is packed.

import { limits } from "../protocol.ts";

/** Enough to fill the calls that are in flight, and the next ones. */
const atOnce = 4 * limits.callItems;

interface Line {
  /** How many have asked for a turn, and how many of those have finished. */
  arrived: number;
  finished: number;
  /** Those that wait, by their place in the order of arrival. */
  waiting: Map<number, () => void>;
}

/** Lets so many of a run's writes go on at once, and begins the others in the order that they came. */
export class Turns {
  readonly #lines = new Map<string, Line>();

  async take<T>(runId: string, write: () => Promise<T>): Promise<T> {
    const line = this.#lines.get(runId) ?? { arrived: 0, finished: 0, waiting: new Map() };
    this.#lines.set(runId, line);
    const place = line.arrived++;
    if (place >= line.finished + atOnce) await new Promise<void>((go) => line.waiting.set(place, go));
    try {
      return await write();
    } finally {
      const next = line.finished + atOnce;
      line.finished++;
      line.waiting.get(next)?.();
      line.waiting.delete(next);
      if (line.finished === line.arrived) this.#lines.delete(runId);
    }
  }
}
