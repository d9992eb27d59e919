// workerd ends an object 70 to 140 s after its last call, even if the object still waits for something.
// So an object with work in flight calls itself now and then. A timer alone is no such work, as at Cloudflare.

import hooks from "node-internal:async_hooks";

const touchEvery = 30_000;
/** How long after its last invocation an object is kept. It is Cloudflare's limit for background work. */
const keepLimit = 15 * 60_000;

const { now } = Date;
const setTimer = setTimeout.bind(globalThis);
const clearTimer = clearTimeout.bind(globalThis);

const keepers = new hooks.AsyncLocalStorage<Keeper | undefined>();

/** Keeps one object from expiring. */
export class Keeper {
  #invokedAt = 0;
  #touchedAt = 0;
  #pending = 0;
  #timer: ReturnType<typeof setTimeout> | null = null;

  /** touch makes a call to the object that its code does not see. */
  constructor(private readonly touch: () => Promise<unknown>) {}

  /** Runs one of the object's invocations. */
  run<T>(invocation: () => T): T {
    this.#invokedAt = now();
    this.#touchedAt = this.#invokedAt;
    this.#plan();
    return keepers.run(this, invocation);
  }

  keepUntil<T>(work: Promise<T>): Promise<T> {
    this.#pending++;
    this.#plan();
    return work.finally(() => {
      this.#pending--;
      this.#plan();
    });
  }

  /** A timer would itself keep the object from closing, so there is one only while there is work. */
  #plan(): void {
    const isNeeded = this.#pending > 0 && now() - this.#invokedAt < keepLimit;
    if (isNeeded) {
      this.#timer ??= setTimer(() => this.#touchNow(), this.#touchedAt + touchEvery - now());
    } else if (this.#timer !== null) {
      clearTimer(this.#timer);
      this.#timer = null;
    }
  }

  #touchNow(): void {
    this.#timer = null;
    this.#touchedAt = now();
    // This fails for a facet, which has no address of its own, and for an object that is being moved.
    this.touch().catch(() => {});
    this.#plan();
  }
}

/** These two carry an object's Keeper into a callback that workerd calls with no async context. */
export const currentKeeper = (): Keeper | undefined => keepers.getStore();
export const keptBy = <T>(keeper: Keeper | undefined, run: () => T): T => keepers.run(keeper, run);

/** Reports whether the code that runs is an object's. */
export const isInObject = (): boolean => keepers.getStore() !== undefined;

/** Keeps the object whose code this is, if any, until the work ends. The result stands for the work. */
export const keepObjectUntil = <T>(work: Promise<T>): Promise<T> => keepers.getStore()?.keepUntil(work) ?? work;
