import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import { changes } from "../src/cli/engine.ts";

test("the SDK has the text of each change to its engine, once", async () => {
  const path = new URL("../node_modules/@workflow/core/dist/runtime/quickjs-runtime.js", import.meta.url);
  const source = await readFile(path, "utf8");
  for (const { from } of changes) assert.equal(source.split(from).length, 2, from);
});
