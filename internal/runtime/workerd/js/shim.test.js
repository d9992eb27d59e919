import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate as turn } from "node:timers/promises";
import { arrive, hasArrived } from "./arrivals";
import { fromHeader, toHeader, wrapMethod } from "./natives";
import { Channel } from "./order";
import { Pace } from "./pace";
import { contains, copy, isJSON, snapshot } from "./values";

/** A generator of numbers below 1, which gives the same ones for a seed. */
function seeded(seed) {
  let state = seed;
  return () => {
    state = (state * 48271) % 2147483647;
    return state / 2147483647;
  };
}

test("calls on a channel arrive in order, however each is delayed, and whether or not it ends", async () => {
  for (let seed = 1; seed <= 50; seed++) {
    const random = seeded(seed);
    const delay = async () => {
      while (random() < 0.6) await turn();
    };
    const arrivals = [];
    const known = new Set();
    const all = Promise.withResolvers();
    const ask = async (id) => {
      await delay();
      if (random() < 0.1) throw new Error("the host is moving");
      return known.has(id);
    };
    const channel = new Channel(ask, delay);
    for (let i = 0; i < 30; i++) {
      channel.add(async (id) => {
        await delay();
        known.add(id);
        if (arrivals.push(i) === 30) all.resolve();
        // A long poll ends only after the calls behind it have arrived.
        if (random() < 0.3) await all.promise;
        if (random() < 0.2) throw new Error("the method failed");
      });
      if (random() < 0.3) await delay();
    }
    await all.promise;
    assert.deepEqual(arrivals, [...Array(30).keys()], `seed ${seed}`);
  }
});

test("calls that are each awaited are sent at once, and ask nothing", async () => {
  let questions = 0;
  const channel = new Channel(async () => ++questions > 0, turn);
  for (let i = 0; i < 3; i++) {
    let isSent = false;
    const { outcome } = channel.add(async () => {
      isSent = true;
    });
    assert.ok(isSent);
    await outcome;
  }
  assert.equal(questions, 0);
});

test("a call that never arrives does not hold up its stub for ever", async () => {
  const channel = new Channel(async () => false, turn);
  channel.add(() => new Promise(() => {}));
  assert.equal(await channel.add(async () => "sent").outcome, "sent");
});

test("an arrival is remembered while its call runs and for thousands of calls, and then forgotten", async () => {
  let end;
  arrive("long", () => new Promise((resolve) => (end = resolve)));
  for (let i = 0; i < 10_000; i++) arrive(`call ${i}`, () => {});
  assert.deepEqual(
    [0, 8000, 9999, 10_000].map((i) => hasArrived(`call ${i}`)),
    [false, true, true, false],
  );
  assert.equal(hasArrived("long"), true);
  end();
  await turn();
  assert.equal(hasArrived("long"), false);
});

test("a copy keeps cycles and shared parts, and replaces only what is asked for", () => {
  const shared = { callback() {} };
  const original = { list: [shared, shared], map: new Map([[shared, new Set([shared])]]), date: new Date(0) };
  original.self = original;
  const isFunction = (value) => typeof value === "function";
  const made = copy(original, (value) => (isFunction(value) ? "replaced" : undefined));
  assert.equal(made.self, made);
  assert.equal(made.list[0], made.list[1]);
  assert.ok(made.map.get(made.list[0]).has(made.list[0]));
  assert.equal(made.list[0].callback, "replaced");
  assert.equal(made.date, original.date);
  assert.deepEqual([contains(original, isFunction), contains(made, isFunction)], [true, false]);
});

test("a snapshot is safe from what the caller does later", () => {
  const args = [{ list: [1], bytes: new Uint8Array([1]), date: new Date(1) }];
  const [kept] = snapshot(args);
  args[0].list.push(2);
  args[0].bytes[0] = 2;
  args[0].date.setTime(2);
  assert.deepEqual(kept, { list: [1], bytes: new Uint8Array([1]), date: new Date(1) });
});

test("only what JSON gives back is taken for JSON", () => {
  const cycle = {};
  cycle.self = cycle;
  assert.ok(isJSON({ a: [1, "b", null, true] }));
  for (const value of [undefined, Number.NaN, 1n, new Date(), new Map(), cycle]) assert.equal(isJSON({ value }), false);
});

test("any text fits in a header", () => {
  const value = { name: "é\r\n \ud800" };
  assert.match(toHeader(value), /^[!-~]+$/);
  assert.deepEqual(fromHeader(toHeader(value)), value);
});

test("a wrapped method keeps its name, its length and its place", () => {
  class Native {
    add(a, b) {
      return a + b;
    }
  }
  const object = new Native();
  wrapMethod(object, "add", (native, self, args) => 10 * native.apply(self, args));
  assert.deepEqual(
    [new Native().add(1, 2), object.add.name, object.add.length, Object.keys(object)],
    [30, "add", 2, []],
  );
});

/** Lets all the batches that a pace allows go out and succeed. */
function round(pace, maxConcurrency = 0) {
  for (let inFlight = pace.limit(maxConcurrency); inFlight > 0; inFlight--) pace.succeeded(inFlight);
  return pace.limit(maxConcurrency);
}

test("a consumer with a backlog gets more batches at once, up to its limit", () => {
  const pace = new Pace();
  const sizes = Array.from({ length: 12 }, () => round(pace));
  assert.ok(sizes[0] > 8 && sizes.every((size, i) => i === 0 || size >= sizes[i - 1]), String(sizes));
  assert.deepEqual([sizes.at(-1), pace.limit(3)], [250, 3]);
});

test("a consumer that keeps up gets no more batches at once, and one that fails no fewer than at first", () => {
  const pace = new Pace();
  for (let i = 0; i < 100; i++) pace.succeeded(1);
  assert.equal(pace.limit(0), 8);
  round(pace);
  for (let i = 0; i < 100; i++) pace.failed();
  assert.deepEqual([pace.limit(0), pace.pausedUntil], [8, 0]);
});

test("batches that are cut together cause one pause, and pauses grow until a batch succeeds", () => {
  const pace = new Pace();
  const pause = () => {
    const now = pace.pausedUntil;
    pace.cut(now);
    pace.cut(now + 1);
    return pace.pausedUntil - now;
  };
  assert.deepEqual(Array.from({ length: 8 }, pause), [500, 1000, 2000, 4000, 8000, 16_000, 30_000, 30_000]);
  assert.equal(pace.limit(0), 1);
  pace.succeeded(1);
  assert.equal(pause(), 500);
});
