// The contract, on an installed World whose MAX_ATTEMPTS is 3 and whose retention is 15 s. e2e/world_test.go runs it.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { randomBytes, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { buffer, text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { after, describe, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";
import { createWorld } from "@hearth-workers/world";
import { decode, encode } from "@msgpack/msgpack";
import { EventSchema, HookSchema, StepSchema, WorkflowRunSchema } from "@workflow/world";

const exec = promisify(execFile);
const command = async (...args) =>
  (await exec("node", ["node_modules/@hearth-workers/world/dist/cli.js", ...args])).stdout;

const handlers = new Map();
const headersSeen = new Map();
const server = createServer(async (req, res) => {
  if (req.headers["x-mark"]) headersSeen.set(req.headers["x-mark"], req.headers);
  const response = await handle(
    new Request("http://app/", { method: "POST", headers: req.headers, body: req, duplex: "half" }),
  );
  await pipeline(response.body, res.writeHead(response.status));
}).listen(0, "127.0.0.1");
await once(server, "listening");
const appUrl = `http://127.0.0.1:${server.address().port}`;
const world = createWorld({ appUrl });
const handle = world.createQueueHandler("__wkf_workflow_", async (message, meta) =>
  handlers.get(message.runId)?.(message, meta),
);
after(async () => {
  await world.close();
  server.close().closeAllConnections();
});

const bytes = (text) => new TextEncoder().encode(text);
const add = (runId, eventType, correlationId, eventData, params) =>
  world.events.create(runId, { eventType, correlationId, eventData }, params);
const types = async (runId) =>
  (await world.events.list({ runId })).data.map((event) => EventSchema.parse(event).eventType);
async function createOnly(data, specVersion) {
  const eventData = { deploymentId: appUrl, workflowName: "w", input: bytes("in"), ...data };
  return (await world.events.create(null, { eventType: "run_created", specVersion, eventData })).run.runId;
}
const finish = (runId) => add(runId, "run_completed", undefined, { output: bytes("out") });
const step = (input = bytes("x")) => ({ stepName: "s", input });

async function begin(data, specVersion) {
  const runId = await createOnly(data, specVersion);
  await add(runId, "run_started");
  return runId;
}

async function eventually(check) {
  for (const until = Date.now() + 90_000; ; await setTimeout(200)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > until) throw error;
    }
  }
}

describe("the World", { concurrency: true }, () => {
  test("12 processes claim one hook token at once", async () => {
    const token = randomUUID();
    const runs = await Promise.all(Array.from({ length: 12 }, () => begin()));
    const claim = `const [runId, token] = process.argv.slice(1), world = (await import("@hearth-workers/world")).createWorld();
      await world.runs.get(runId);
      process.stderr.write("ready");
      await new Promise((go) => process.stdin.once("data", go));
      const { event } = await world.events.create(runId, { eventType: "hook_created", correlationId: "hook_" + runId, eventData: { token } });
      console.log(JSON.stringify(event));
      await world.close();`;
    const claimers = runs.map((runId) => exec("node", ["--input-type=module", "-e", claim, runId, token]));
    await Promise.all(claimers.map(({ child }) => once(child.stderr, "data")));
    for (const { child } of claimers) child.stdin.end("go");
    const events = (await Promise.all(claimers)).map(({ stdout }) => JSON.parse(stdout));
    const { hook_created: owners, hook_conflict: conflicts } = Object.groupBy(events, (event) => event.eventType);
    assert.deepEqual([owners.length, conflicts.length], [1, 11]);
    for (const conflict of conflicts) assert.equal(conflict.eventData.conflictingRunId, owners[0].runId);
    assert.equal(HookSchema.parse(await world.hooks.getByToken(token)).runId, owners[0].runId);
  });

  test("a replay creates its own hook a second time", async () => {
    const [runId, token] = [await begin(), randomUUID()];
    const tries = await Promise.allSettled([1, 2].map(() => add(runId, "hook_created", `hook_${token}`, { token })));
    assert.deepEqual(tries.map((t) => t.reason?.name).sort(), ["EntityConflictError", undefined]);
    await assert.rejects(add(runId, "hook_created", `hook_${token}`, { token }), { name: "EntityConflictError" });
    assert.deepEqual(await types(runId), ["run_created", "run_started", "hook_created"]);
    assert.equal((await world.hooks.get(`hook_${token}`)).token, token);
  });

  test("a token is free after its run ends or its hook is disposed, unless it is retained", async () => {
    const token = `tökén '${randomUUID()}`;
    const claim = async (runId, data) =>
      (await add(runId, "hook_created", `hook_${randomUUID()}`, { token, ...data })).event;
    const [a, b, c] = await Promise.all([begin(), begin(), begin()]);
    await claim(a);
    await finish(a);
    await assert.rejects(world.hooks.getByToken(token), { name: "HookNotFoundError" });
    await add(b, "hook_disposed", (await claim(b)).correlationId);
    const kept = await claim(b, { tokenRetentionUntil: new Date(Date.now() + 3600_000) });
    assert.equal(kept.eventType, "hook_created");
    await finish(b);
    assert.equal((await claim(c)).eventType, "hook_conflict");
    assert.equal((await world.hooks.getByToken(token)).runId, b);
    await assert.rejects(add(b, "hook_received", kept.correlationId, { payload: bytes("late") }), {
      name: "RunExpiredError",
    });
  });

  test("a token is taken by force, and payloads meanwhile each reach one hook", async () => {
    const token = randomUUID();
    const runs = await Promise.all(Array.from({ length: 5 }, () => begin({}, world.specVersion)));
    const claim = (runId) => add(runId, "hook_created", `hook_${runId}`, { token, force: true });
    await claim(runs[0]);
    const send = async () => {
      const { runId, hookId } = await world.hooks.getByToken(token);
      await add(runId, "hook_received", hookId, { payload: bytes("x") }).catch((error) => {
        assert.equal(error.name, "HookForceClaimedError");
        return send();
      });
    };
    const sending = (async () => {
      for (let i = 0; i < 20; i++) await send();
    })();
    const [, ...claimed] = await Promise.all([sending, ...runs.slice(1).map(claim)]);
    for (const { hook } of claimed) assert.ok(runs.includes(HookSchema.parse(hook).claimedFrom.runId));
    const logs = await Promise.all(runs.map(types));
    const holder = (await world.hooks.getByToken(token)).runId;
    assert.deepEqual(
      logs.map((log) => log.at(-1) === "hook_disposed"),
      runs.map((runId) => runId !== holder),
    );
    assert.equal(logs.flat().filter((type) => type === "hook_received").length, 20);

    const older = await begin({}, 7);
    await add(older, "hook_created", "hook_old", { token: `${token}-old` });
    const { event } = await add(holder, "hook_created", "hook_new", { token: `${token}-old`, force: true });
    assert.equal(event.eventData.forceRefusedReason, "victim-spec-version");
  });

  test("a step's start that was answered from memory is stored as it was answered", async () => {
    const runId = await begin();
    const { promise, resolve, reject } = Promise.withResolvers();
    const start = async () => {
      const { cursor } = await world.events.list({ runId });
      const { events } = await add(runId, "step_started", "step_1", step(), { sinceCursor: cursor });
      return { cursor, events };
    };
    handlers.set(runId, () => start().then(resolve, reject));
    await world.queue("__wkf_workflow_w", { runId });
    const { cursor, events } = await promise;
    await assert.rejects(add(runId, "step_started", "step_1", step()), { name: "EntityConflictError" });
    assert.equal(events.length, 2);
    assert.deepEqual((await world.events.list({ runId, pagination: { cursor } })).data, events);
  });

  test("a start that the World has lost is stored when it is sent again, unless its slots are taken", async () => {
    const call = async (runId, slot) => {
      const item = {
        id: "a",
        mayDraft: true,
        payload: encode(1),
        head: { eventType: "step_started", correlationId: "step_1", eventData: { stepName: "s" } },
      };
      const end = {
        id: "b",
        head: { eventType: "step_completed", correlationId: "step_1" },
        drafts: [{ item, slot, at: new Date() }],
      };
      const url = new URL(`/v1/runs/${runId}`, process.env.WORKFLOW_HEARTH_URL);
      const headers = { Host: url.host, Authorization: `Bearer ${process.env.WORKFLOW_HEARTH_TOKEN}` };
      const sent = request(url, { method: "POST", headers, hostname: "127.0.0.1" }).end(
        encode({ operations: [["append", end]] }),
      );
      return decode(await buffer((await once(sent, "response"))[0]))[0];
    };
    const [quiet, busy] = await Promise.all([begin(), begin()]);
    await add(busy, "wait_created", "wait_1", { resumeAt: new Date() });
    assert.equal((await call(quiet, 4)).value.slot, 5);
    let isWoken = false;
    handlers.set(busy, () => {
      isWoken = true;
    });
    assert.equal((await call(busy, 4)).failure, "lost");
    assert.deepEqual((await types(busy)).slice(2), ["wait_created"]);
    await eventually(() => assert.ok(isWoken));
  });

  test("a message's headers come with it, and the latest deployment is known", async () => {
    const runId = await begin();
    const got = [];
    handlers.set(runId, (message) => void got.push(message.stepId));
    const send = (stepId, headers) =>
      world.queue("__wkf_workflow_w", { runId, stepId, more: "x".repeat(stepId === "b" ? 50_000 : 0) }, { headers });
    await Promise.all(
      ["a", "b"].map((id) => send(id, { "X-Mark": runId + id, traceparent: id, "Content-Length": "1" })),
    );
    await eventually(() => assert.deepEqual(got.toSorted(), ["a", "b"]));
    assert.ok(headersSeen.has(`${runId}a`) && headersSeen.has(`${runId}b`));
    await assert.rejects(send("c", { "no spaces": "x" }), /valid in HTTP/);
    assert.equal(await world.resolveLatestDeploymentId(), appUrl);
    assert.equal(
      await createWorld({ latestUrl: "https://app.example" }).resolveLatestDeploymentId(),
      "https://app.example",
    );
  });

  test("step_started after step_completed is refused, and the log stays whole", async () => {
    const runId = await begin();
    assert.equal((await add(runId, "step_started", "step_1", step())).stepCreated, true);
    await assert.rejects(add(runId, "step_started", "step_1", step()), { name: "EntityConflictError" });
    await add(runId, "step_retrying", "step_1", { error: bytes("no"), retryAfter: new Date(Date.now() + 3600_000) });
    await assert.rejects(add(runId, "step_started", "step_1"), { name: "TooEarlyError" });
    await add(runId, "step_completed", "step_1", { result: bytes("y") });
    await assert.rejects(add(runId, "step_started", "step_1"), { name: "EntityConflictError" });
    assert.deepEqual((await types(runId)).slice(2), [
      "step_created",
      "step_started",
      "step_retrying",
      "step_completed",
    ]);
    assert.deepEqual(StepSchema.parse(await world.steps.get(runId, "step_1")).output, bytes("y"));
    await add(runId, "step_created", "step_2", step());
    await finish(runId);
    await assert.rejects(add(runId, "step_started", "step_2"), { name: "RunExpiredError" });
  });

  test("slots are dense under a fan-out, and a stale writer hears what it skipped", async () => {
    const runId = await begin();
    await Promise.all(
      Array.from({ length: 1500 }, (_, i) => add(runId, "step_created", `step_${i}`, step(), { eventCount: 2 })),
    );
    const { data } = await world.events.list({ runId, resolveData: "skip-step-inputs" });
    assert.deepEqual(
      data.map((event) => Number(event.eventId.slice(5))),
      Array.from({ length: 1502 }, (_, i) => i + 1),
    );
    const { events } = await add(runId, "wait_created", "wait_1", { resumeAt: new Date() }, { eventCount: 1500 });
    assert.deepEqual(
      events.map((event) => event.eventId),
      data.slice(1500).map((event) => event.eventId),
    );
    assert.equal((await world.events.get(runId, data[7].eventId)).correlationId, data[7].correlationId);
    assert.equal((await world.events.listByCorrelationId({ runId, correlationId: "step_9" })).data.length, 1);
  });

  test("a batch has an outcome for each event, and a lost pair leaves nothing", async () => {
    const runId = await begin();
    const pair = (id) => [
      { event: { eventType: "step_created", correlationId: id, eventData: step() } },
      { event: { eventType: "step_started", correlationId: id } },
    ];
    await add(runId, "step_created", "step_1", step());
    const { results } = await world.events.createBatch(runId, [...pair("step_1"), ...pair("step_2")]);
    assert.deepEqual(
      results.map((result) => result.status),
      [409, 409, 200, 200],
    );
    assert.deepEqual(
      (await world.steps.list({ runId })).data.map((s) => s.status),
      ["running", "pending"],
    );
    await assert.rejects(
      world.events.createBatch(runId, [...pair("step_3"), { event: { eventType: "run_cancelled" } }]),
      { status: 400 },
    );
    assert.equal((await types(runId)).length, 5);
  });

  test("a resume is stored once, and wakes the run even if its writer sends no message", async () => {
    const [runId, token] = [await begin(), randomUUID()];
    await add(runId, "hook_created", "hook_1", { token });
    const woken = new Promise((resolve) => handlers.set(runId, resolve));
    const resume = (digest) =>
      add(runId, "hook_received", "hook_1", { payload: bytes("p") }, { resumeId: "r", resumePayloadDigest: digest });
    const [first, again] = await Promise.all([resume("a"), resume("a")]);
    assert.equal(first.event.eventId, again.event.eventId);
    await assert.rejects(resume("b"), { name: "EntityConflictError" });
    assert.equal((await world.events.list({ runId })).data.at(-1).resumeId, "r");
    await woken;
  });

  test("a run is started even if its writer sends no message", async () => {
    const runId = await createOnly();
    assert.equal((await new Promise((resolve) => handlers.set(runId, resolve))).runId, runId);
  });

  test("a malformed call is refused for good, also when an object is the one to find that", async () => {
    const runId = await begin();
    // Not every system resolves the names below localhost.
    const { host, port } = new URL(process.env.WORKFLOW_HEARTH_URL);
    const call = request(`http://127.0.0.1:${port}/v1/runs/${runId}`, {
      method: "POST",
      headers: { Host: host, Authorization: `Bearer ${process.env.WORKFLOW_HEARTH_TOKEN}` },
    });
    const [response] = await once(call.end(Uint8Array.of(0xc1)), "response");
    assert.match(`${response.statusCode} ${await text(response)}`, /^400 .*not MessagePack/);
    await assert.rejects(add(runId, "attr_set", undefined, {}), /needs a list of changes/);
  });

  test("the queue delays, drops a repeated key, retries, and keeps dead letters", async () => {
    const runId = await begin();
    const seen = [];
    handlers.set(runId, (message, { attempt, messageId }) => {
      seen.push({ attempt, messageId, at: Date.now(), size: message.stepInput.input.length });
      if (attempt === 1) return { timeoutSeconds: 1 };
      if (seen.length <= 3) throw new Error("not now");
    });
    const sent = Date.now();
    const message = { runId, stepId: "step_1", stepInput: { input: randomBytes(100_000) } };
    await world.queueBatch(
      "__wkf_workflow_w",
      [1, 2].map(() => ({ message, opts: { idempotencyKey: "k", delaySeconds: 2 } })),
    );
    await eventually(async () => assert.match(await command("dead"), new RegExp(`${runId}.*not now`)));
    assert.deepEqual(
      seen.map((s) => [s.attempt, s.messageId, s.size]),
      [1, 2, 3].map((n) => [n, seen[0].messageId, 100_000]),
    );
    assert.ok(seen[0].at >= sent + 2000 && seen[1].at >= seen[0].at + 1000);
    assert.match(await command("redrive"), /Sent 1 again/);
    await eventually(() => assert.equal(seen.length, 4));
    assert.equal(await command("dead"), "");
  });

  test("streams are read live and from an index, and a repeated write is stored once", async () => {
    const runId = await begin();
    const chunks = [bytes("a"), new Uint8Array(randomBytes(200_000)), bytes("c"), bytes("d")];
    const live = Array.fromAsync(await world.streams.get(runId, "s"));
    const session = world.streams.createWriteSession(runId, "s", { writerId: "wrtr_1" });
    await session.write(0, chunks.slice(0, 3));
    await session.write(0, chunks.slice(0, 3));
    await world.streams.write(runId, "s", "d");
    assert.deepEqual(await world.streams.getInfo(runId, "s"), { tailIndex: 3, done: false });
    await session.close();
    assert.deepEqual(await live, chunks);
    assert.deepEqual(await Array.fromAsync(await world.streams.get(runId, "s", 1)), chunks.slice(1));
    assert.deepEqual(await Array.fromAsync(await world.streams.get(runId, "s", -2)), chunks.slice(2));
    const page = await world.streams.getChunks(runId, "s", { limit: 2 });
    const rest = await world.streams.getChunks(runId, "s", { cursor: page.cursor });
    assert.deepEqual(
      [...page.data, ...rest.data],
      chunks.map((data, index) => ({ index, data })),
    );
    assert.deepEqual(
      [page.hasMore, rest.hasMore, rest.done, await world.streams.list(runId)],
      [true, false, true, ["s"]],
    );
  });

  test("snapshots, dynamic code, attributes and keys", async () => {
    const code = new Uint8Array(randomBytes(50_000));
    const runId = await begin({ dynamicWorkflowCode: code, attributes: { a: "1" } });
    assert.deepEqual(WorkflowRunSchema.parse(await world.runs.get(runId)).dynamicWorkflowCode, code);
    assert.deepEqual(await world.runs.experimentalSetAttributes(runId, [{ key: "b", value: "2" }]), {
      attributes: { a: "1", b: "2" },
    });
    await assert.rejects(world.runs.experimentalSetAttributes(runId, [{ key: "$b", value: "2" }]), { status: 400 });
    const metadata = { eventsCursor: "c", createdAt: new Date(), later: 1 };
    await world.experimental_snapshots.save(runId, code, metadata);
    assert.deepEqual(await world.experimental_snapshots.load(runId), { data: code, metadata });
    await world.experimental_snapshots.delete(runId);
    assert.equal(await world.experimental_snapshots.load(runId), null);
    assert.notDeepEqual(await world.getEncryptionKeyForRun(runId), await world.getEncryptionKeyForRun(await begin()));
  });

  test("runs are listed across shards, cancelled and awaited", async () => {
    const workflowName = randomUUID();
    const runs = (await Promise.all(Array.from({ length: 7 }, () => begin({ workflowName })))).sort();
    assert.equal((await world.runs.waitForTerminalStatus(runs[0], { timeoutMs: 50 })).status, "running");
    const list = async (params) => (await world.runs.list({ workflowName, ...params })).data.map((run) => run.runId);
    await eventually(async () => assert.deepEqual(await list(), runs.toReversed()));
    assert.deepEqual(await list({ pagination: { limit: 3, sortOrder: "asc", cursor: runs[1] } }), runs.slice(2, 5));
    assert.deepEqual(await list({ status: [] }), []);
    const awaited = world.runs.waitForTerminalStatus(runs[0]);
    await finish(runs[1]);
    const { results } = await world.runs.cancelMany({ runIds: [runs[0], runs[1], "wrun_none"] });
    assert.deepEqual(
      results.map((result) => result.outcome),
      ["cancelled", "not_cancellable", "not_found"],
    );
    assert.equal((await awaited).status, "cancelled");
    await eventually(async () =>
      assert.deepEqual(await list({ status: ["cancelled", "completed"] }), [runs[1], runs[0]]),
    );
  });

  test("a finished run is deleted after its retention, and its payloads at once if it asks", async () => {
    const [workflowName, input] = [randomUUID(), new Uint8Array(randomBytes(100_000))];
    const [kept, brief] = await Promise.all([
      begin({ workflowName, input }),
      begin({ attributes: { $retention: "0" }, allowReservedAttributes: true }),
    ]);
    await world.experimental_snapshots.save(kept, input, {});
    assert.deepEqual((await finish(kept)).run.input, input);
    const { run } = await finish(brief);
    assert.ok(run.expiredAt && !run.input && !run.output);
    await eventually(() => assert.rejects(world.runs.get(kept), { name: "WorkflowRunNotFoundError" }));
    assert.deepEqual((await world.runs.list({ workflowName, resolveData: "none" })).data, []);
    assert.equal(await world.experimental_snapshots.load(kept), null);
  });

  test("the World needs its token, and the app's route the World's signature", async () => {
    const stranger = createWorld({ token: "guess" });
    await assert.rejects(stranger.runs.list(), { status: 401 });
    await stranger.close();
    const body = JSON.stringify({ runId: "wrun_x", sentAt: Date.now(), messages: [] });
    for (const headers of [{}, { "Workflow-World-Signature": "AAAA" }]) {
      assert.equal((await handle(new Request("http://app/", { method: "POST", body, headers }))).status, 401);
    }
    const future = {
      eventType: "run_created",
      eventData: { deploymentId: appUrl, workflowName: "w", input: bytes("") },
    };
    await assert.rejects(world.events.create(`wrun_1${"0".repeat(25)}`, future), /Check the clock/);
  });
});
