// How many of a queue's batches are with its consumer at once. The number doubles in each round
// in which it holds the consumer back and the batches succeed, and halves when they fail.

/** What a queue starts with. A consumer's own failures bring it no lower. */
const usual = 8;
/** Cloudflare's limit. */
const most = 250;
const firstPause = 500;
const longestPause = 30_000;

/** Takes the last pause after a failure, or 0. */
export const longerPause = (last: number): number => Math.min(2 * last || firstPause, longestPause);

export class Pace {
  #size = usual;
  #pause = 0;
  /** Nothing is tried before this time. */
  pausedUntil = 0;

  /** maxConcurrency is the consumer's setting, or 0. */
  limit(maxConcurrency: number): number {
    return Math.min(this.#size, maxConcurrency || most);
  }

  /** inFlight counts the batch itself. */
  succeeded(inFlight: number): void {
    this.#pause = 0;
    // Batches end in bursts, and the last of a burst finds few others in flight.
    if (2 * inFlight >= this.#size || this.#size < usual) this.#size = Math.min(this.#size + 2, most);
  }

  failed(): void {
    this.#pause = 0;
    this.#size = Math.min(this.#size, Math.max(this.#size >> 1, usual));
  }

  /** Is for work that Hearth could not begin or finish. Those that end within one pause count once. */
  cut(now: number): void {
    if (now < this.pausedUntil) return;
    this.#size = Math.max(this.#size >> 1, 1);
    this.#pause = longerPause(this.#pause);
    this.pausedUntil = now + this.#pause;
  }
}
