// How asyncio gets its next turn.

import type { Emscripten, Schedule } from "./pyodide";

/**
 * A task that is ready goes on in a microtask, as JavaScript does after an await. A timer would be slower, and
 * would let other events into a Durable Object between two of its storage calls. But a task that is ready so
 * many times in a row may be waiting for another, as with `await asyncio.sleep(0)` in a loop, and gets a timer.
 */
const maxTurnsInARow = 1000;
let turnsInARow = 0;
let isInTurn = false;

/** Says that something other than a turn of asyncio has happened, such as the start of a request. */
export function noteProgress(): void {
  turnsInARow = 0;
}

const { setTimeout, queueMicrotask } = globalThis;

export const schedule: Schedule = (callback, milliseconds = 0) => {
  // Outside a turn, it is a promise of JavaScript's that has made the task ready.
  if (!isInTurn) noteProgress();
  if (milliseconds > 0 || ++turnsInARow > maxTurnsInARow) {
    noteProgress();
    setTimeout(callback, milliseconds);
  } else {
    queueMicrotask(callback);
  }
};

export function takeOverScheduling(module: Emscripten): void {
  // Pyodide puts off each call into Python, so that no other Python code is on the stack.
  module.API.scheduleCallback = (callback) => queueMicrotask(callback);
  const { promisingApply } = module;
  module.promisingApply = (...args) => {
    isInTurn = true;
    try {
      return promisingApply(...args);
    } finally {
      isInTurn = false;
    }
  };
}
