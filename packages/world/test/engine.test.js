import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import { createContext, runInContext } from "node:vm";
import { speedUp } from "../src/cli/engine.ts";

const path = new URL("../node_modules/@workflow/core/dist/runtime/quickjs-runtime.js", import.meta.url);
const engine = speedUp(await readFile(path, "utf8"));

test("the engine's two tables of steps are unlike", () => {
  assert.ok(engine.includes("__awaitedCids = Object.create(null)"));
});

test("the engine finds a pending operation by its index", () => {
  const markCreated = runInContext(`(${/^function markCreated.*?^}/ms.exec(engine)[0]})`, createContext());
  const ops = [
    { correlationId: "a", type: "hook" },
    { correlationId: "a", type: "hook_dispose" },
  ];
  const globals = createContext({ __pending: ops });
  const vm = {
    evalCode(code) {
      runInContext(code, globals);
      return { dispose() {} };
    },
  };
  markCreated(vm, '"a"', "hook_dispose");
  assert.deepEqual(
    ops.map((op) => op.hasCreatedEvent),
    [undefined, true],
  );
  assert.deepEqual(Object.keys(globals).sort(), ["__hearthIndex", "__p", "__pending"]);

  globals.__pending = [{ correlationId: "b", type: "step" }];
  markCreated(vm, '"b"');
  assert.equal(globals.__pending[0].hasCreatedEvent, true);
});
