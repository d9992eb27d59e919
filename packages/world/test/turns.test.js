import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { Turns } from "../src/client/turns.ts";

test("a run's writes begin in order, 2,000 at once, and hold up no other run", async () => {
  const turns = new Turns();
  const ends = [];
  const begun = [];
  const writes = Array.from({ length: 2003 }, (_, i) =>
    turns.take("wide", () => {
      begun.push(i);
      ends[i] = Promise.withResolvers();
      return ends[i].promise;
    }),
  );
  const outcomes = Promise.allSettled(writes);
  assert.equal(await turns.take("other", async () => "done"), "done");
  assert.equal(begun.length, 2000);

  ends[7].reject(new Error("refused"));
  ends[3].resolve();
  await setImmediate();
  assert.deepEqual(begun.slice(1999), [1999, 2000, 2001]);

  for (const end of ends) end.resolve();
  await setImmediate();
  ends[2002].resolve();
  assert.equal((await outcomes).filter(({ status }) => status === "fulfilled").length, 2002);
});
