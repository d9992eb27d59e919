// Counts the promises given to waitUntil. workerd does not wait for them when
// it stops, so the node asks here before it ends an instance. A tail Worker
// could tell it too, but halves an instance's throughput.

interface Waiter {
  waitUntil(promise: unknown): void;
}

// Worker code may replace these globals.
const NativePromise = Promise;
const NativeResponse = Response;

let pending = 0;
const counted = new WeakSet<object>();

function settled(): void {
  pending--;
}

/** Makes waitUntil count, on every object that has this prototype. */
export function countWaitUntil(prototype: Waiter): void {
  if (counted.has(prototype)) return;
  counted.add(prototype);
  const native = prototype.waitUntil;
  prototype.waitUntil = function waitUntil(this: Waiter, work: unknown): void {
    // A thenable must be asked only once.
    const promise = NativePromise.resolve(work);
    const watched = promise.finally(settled);
    pending++;
    native.call(this, watched);
  };
}

/** Answers the node's question. */
export function report(handlers: string[]): Response {
  return new NativeResponse(`{"pending":${pending},"handlers":["${handlers.join('","')}"]}`);
}
