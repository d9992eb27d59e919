import assert from "node:assert/strict";
import { test } from "node:test";
import { base32, defaultEpochs, fnv1a, Layout, parseEpochs, refuseChange, timeOf } from "../src/epochs.ts";

const idAt = (time, n = 0) =>
  `wrun_${[...time.toString(32).padStart(10, "0"), ...n.toString(32).padStart(16, "0")].map((d) => base32[Number.parseInt(d, 32)]).join("")}`;
const second = { from: 1e12, store: 3, queue: 5, index: 2 };

test("FNV-1a has its published values", () => {
  assert.deepEqual(["", "a", "foobar"].map(fnv1a), [0x811c9dc5, 0xe40c292c, 0xbf9cf968]);
});

test("a run's time picks its epoch, and appending one moves no earlier run", () => {
  const [before, after] = [new Layout(defaultEpochs), new Layout([...defaultEpochs, second])];
  for (let n = 0; n < 500; n++) {
    const [old, young] = [idAt(second.from - 1, n), idAt(second.from, n)];
    assert.equal(timeOf(young), second.from);
    assert.equal(after.store(old), before.store(old));
    assert.equal(after.store(old), `e0/store/${fnv1a(old) % 128}`);
    assert.equal(after.queue(old, "step_1"), before.queue(old, "step_1"));
    assert.equal(after.registry(old), before.registry(old));
    assert.match(
      `${after.store(young)} ${after.queue(young, null)} ${after.index(young)}`,
      /^e1\/store\/[0-2] e1\/queue\/[0-4] e1\/index\/[01]$/,
    );
  }
});

test("one run's steps spread over the queue shards", () => {
  const layout = new Layout(defaultEpochs);
  const shards = new Set(Array.from({ length: 50_000 }, (_, n) => layout.queue(idAt(1), idAt(1, n))));
  assert.ok(shards.size > 240, `${shards.size} shards`);
});

test("only an append for the future is accepted", () => {
  const now = second.from - 60_000;
  assert.equal(refuseChange(defaultEpochs, [...defaultEpochs, second], now), undefined);
  assert.match(refuseChange(defaultEpochs, [...defaultEpochs, second], second.from), /starts in the past/);
  assert.match(refuseChange([...defaultEpochs, second], defaultEpochs, now), /removes epoch 1/);
  assert.match(refuseChange(defaultEpochs, [{ ...defaultEpochs[0], store: 64 }], now), /edits epoch 0/);
});

test("a list is read as people write it, or refused with the reason", () => {
  assert.deepEqual(parseEpochs('\uFEFF[\r\n{"index":16,"queue":256,"store":128,"from":0}]\r\n'), defaultEpochs);
  for (const [text, why] of [
    ["[", /not JSON/],
    ["[]", /1 to 64 epochs/],
    ["[null]", /"store"/],
    ['[{"from":1,"store":1,"queue":1,"index":1}]', /begin with/],
    ['[{"from":0,"store":1.5,"queue":1,"index":1}]', /"store" of 1 to/],
    ['[{"from":0,"store":1,"queue":1,"index":1,"hooks":2}]', /unknown field "hooks"/],
    [JSON.stringify([...defaultEpochs, ...defaultEpochs]), /after the one before/],
  ]) {
    assert.throws(() => parseEpochs(text), why);
  }
});
