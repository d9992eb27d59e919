// Cloudflare's own package, in the major version that SDK names, against a node. e2e/clients_test.go runs it.

import assert from "node:assert/strict";
import { once } from "node:events";
import { get } from "node:http";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";

const { SDK, VISITORS, CLOUDFLARE_BASE_URL: baseURL, CLOUDFLARE_ACCOUNT_ID: account_id } = process.env;
const { default: Cloudflare, toFile } = await import(`cloudflare${SDK}`);
const client = new Cloudflare({ baseURL, maxRetries: 0 });
const account = { account_id };
const isOld = SDK === "5";

/** Version 5 takes a path's parts as arguments. Version 7 takes the last one so, and the others by name. */
function call(resource, method, outer, last, params = {}) {
  if (isOld) return resource[method](...Object.values(outer), last, { ...account, ...params });
  return resource[method](last, { ...account, ...outer, ...params });
}

/** Checks a Worker's answer through every node. */
async function expect(host, wanted, path = "/") {
  for (const address of VISITORS.split(",")) {
    const [response] = await once(get(`http://${address}${path}`, { headers: { host } }), "response");
    const body = await text(response);
    assert.equal(typeof wanted === "number" ? response.statusCode : body, wanted);
  }
}

async function eventually(check) {
  for (const until = Date.now() + 60_000; !(await check()); await setTimeout(100)) assert.ok(Date.now() < until);
}

const all = (pages) => Array.fromAsync(pages);
const file = (name, code) => toFile(Buffer.from(code), name, { type: "application/javascript+module" });
const says = (expression) => `export default { fetch: async (request, env) => new Response(String(${expression})) }`;
const metadata = (more) => ({ main_module: "a.mjs", compatibility_date: "2026-12-01", ...more });
const { scripts } = client.workers;

async function deploy(name, code, more) {
  await scripts.update(name, { ...account, metadata: metadata(more), files: [await file("a.mjs", code)] });
  await scripts.subdomain.create(name, { ...account, enabled: true });
}

test("a Worker is deployed, read, changed and deleted", async () => {
  const main = `import word from "./b.mjs"; ${says("[word, env.A, env.S]")}`;
  await scripts.update("app", {
    ...account,
    metadata: metadata({
      compatibility_flags: ["nodejs_compat"],
      bindings: [
        { type: "plain_text", name: "A", text: "100" },
        { type: "secret_text", name: "S", text: "true" },
      ],
      limits: { cpu_ms: 500 },
      observability: { enabled: true, head_sampling_rate: 0.5 },
      tags: ["one", "two"],
    }),
    files: [await file("a.mjs", main), await file("b.mjs", `export default "b"`)],
  });
  await scripts.subdomain.create("app", { ...account, enabled: true });
  await expect("app.localhost", "b,100,true");
  assert.ok((await scripts.get("app", account)).includes(main));
  const content = await scripts.content.get("app", account);
  assert.equal(content.headers.get("cf-entrypoint"), "a.mjs");
  assert.ok((await content.text()).includes(`export default "b"`));
  assert.deepEqual((await all(scripts.list(account))).find(({ id }) => id === "app").tags, ["one", "two"]);

  // A secret is read without its text, and must survive being sent back so.
  const { bindings } = await scripts.scriptAndVersionSettings.get("app", account);
  bindings[0].text = "changed";
  const settings = await scripts.scriptAndVersionSettings.edit("app", { ...account, settings: { bindings } });
  assert.deepEqual([settings.limits, settings.observability.head_sampling_rate], [{ cpu_ms: 500 }, 0.5]);
  await expect("app.localhost", "b,changed,true");
  const files = [await file("c.mjs", says("[env.A, env.S, env.T]"))];
  await scripts.content.update("app", { ...account, metadata: { main_module: "c.mjs" }, files });
  await scripts.secrets.update("app", { ...account, type: "secret_text", name: "T", text: "t" });
  await expect("app.localhost", "changed,true,t");
  assert.equal((await call(scripts.secrets, "get", { script_name: "app" }, "T")).name, "T");
  await call(scripts.secrets, "delete", { script_name: "app" }, "T");
  await expect("app.localhost", "changed,true,");

  await scripts.subdomain.delete("app", account);
  await expect("app.localhost", 404);
  await scripts.delete("app", account);
  await assert.rejects(scripts.get("app", account), { status: 404 });
  await assert.rejects(client.delete(`/accounts/${account_id}/workers/subdomain`), { status: 501 });
});

test("versions and deployments", async () => {
  await deploy("steps", says("1"));
  const files = [await file("a.mjs", says("2"))];
  const { id } = await scripts.versions.create("steps", { ...account, metadata: metadata(), files });
  const change = { ...account, settings: { limits: { cpu_ms: 50 } } };
  await assert.rejects(scripts.scriptAndVersionSettings.edit("steps", change), /not the one deployed/);
  await expect("steps.localhost", "1");
  assert.equal((await all(scripts.versions.list("steps", account))).length, 2);
  assert.equal((await call(scripts.versions, "get", { script_name: "steps" }, id)).number, 2);
  const versions = [{ version_id: id, percentage: 100 }];
  const live = await scripts.deployments.create("steps", { ...account, strategy: "percentage", versions });
  await expect("steps.localhost", "2");
  const listed = scripts.deployments.list("steps", account);
  const deployments = isOld ? (await listed).deployments : (await listed).result.deployments;
  const on = (method, id) => call(scripts.deployments, method, { script_name: "steps" }, id);
  assert.deepEqual((await on("get", live.id)).versions, versions);
  await assert.rejects(on("delete", live.id), { status: 400 });
  await on("delete", deployments[1].id);
  await assert.rejects(on("get", deployments[1].id), { status: 404 });
});

test("the newer API of Workers", async () => {
  const { workers } = client.workers.beta;
  const { id } = await workers.create({ ...account, name: "newer", subdomain: { enabled: true }, tags: ["a"] });
  await expect("newer.localhost", 404);
  await assert.rejects(workers.create({ ...account, name: "newer" }), { status: 409 });
  await assert.rejects(scripts.secrets.update("newer", { ...account, type: "secret_text", name: "S", text: "s" }), {
    status: 400,
  });
  const upload = (word) => {
    const module = { name: "a.mjs", content_type: "application/javascript+module", content_base64: btoa(says(word)) };
    return workers.versions.create(id, { ...account, ...metadata(), modules: [module] });
  };
  const [first, second] = [await upload("1"), await upload("2")];
  const versions = [{ version_id: second.id, percentage: 100 }];
  await scripts.deployments.create("newer", { ...account, strategy: "percentage", versions });
  await expect("newer.localhost", "2");
  const read = await call(workers.versions, "get", { worker_id: id }, first.id, { include: "modules" });
  assert.equal(atob(read.modules[0].content_base64), says("1"));
  await call(workers.versions, "delete", { worker_id: id }, first.id);
  assert.equal((await all(workers.versions.list(id, account))).length, 1);
  assert.deepEqual((await workers.edit(id, { ...account, name: "newer", logpush: false })).tags, ["a"]);
  assert.deepEqual((await workers.update(id, { ...account, name: "newer" })).tags, []);
  assert.ok((await all(workers.list(account))).some(({ name }) => name === "newer"));
  await workers.delete(id, account);
  await assert.rejects(workers.get("newer", account), { status: 404 });
});

test("routes and custom domains", async () => {
  const { routes, domains } = client.workers;
  await deploy("routed", says("'routed'"));
  const { id: zone_id } = await client.zones.create({ account: { id: account_id }, name: "shop.test" });
  const first = await routes.create({ zone_id, pattern: "shop.test/a*", script: "routed" });
  const kept = await routes.create({ zone_id, pattern: "shop.test/kept", script: "routed" });
  await expect("shop.test", "routed", "/a");
  const { id } = await routes.update(first.id, { zone_id, pattern: "shop.test/b*", script: "routed" });
  await expect("shop.test", 404, "/a");
  await expect("shop.test", "routed", "/b");
  assert.equal((await routes.get(id, { zone_id })).pattern, "shop.test/b*");
  await routes.delete(id, { zone_id });
  assert.deepEqual(await all(routes.list({ zone_id })), [kept]);

  const domain = await domains.update({ ...account, zone_id, hostname: "www.shop.test", service: "routed" });
  await expect("www.shop.test", "routed");
  assert.equal((await domains.get(domain.id, account)).zone_name, "shop.test");
  assert.equal((await all(domains.list({ ...account, hostname: "other.shop.test" }))).length, 0);
  await domains.delete(domain.id, account);
  await expect("www.shop.test", 404);
});

test("dispatch scripts", async () => {
  const { namespaces } = client.workersForPlatforms.dispatch;
  const outer = { dispatch_namespace: "customers" };
  await namespaces.create({ ...account, name: "customers" });
  const bindings = [{ type: "dispatch_namespace", name: "D", namespace: "customers" }];
  await deploy("dispatcher", `export default { fetch: (request, env) => env.D.get("one").fetch(request) }`, {
    bindings,
  });
  const users = namespaces.scripts;
  await call(users, "update", outer, "one", { metadata: metadata(), files: [await file("a.mjs", says("'first'"))] });
  await expect("dispatcher.localhost", "first");
  const files = [await file("a.mjs", says("[env.A, env.S]"))];
  await call(users.content, "update", outer, "one", { metadata: { main_module: "a.mjs" }, files });
  await call(users.settings, "edit", outer, "one", {
    settings: { bindings: [{ type: "plain_text", name: "A", text: "a" }] },
  });
  await call(users.secrets, "update", outer, "one", { type: "secret_text", name: "S", text: "s" });
  await expect("dispatcher.localhost", "a,s");
  assert.ok((await (await call(users.content, "get", outer, "one")).text()).includes("env.S"));
  assert.equal((await all(call(users.bindings, "get", outer, "one"))).length, 2);
  assert.equal((await call(users, "get", outer, "one")).script.id, "one");
  await call(users, "delete", outer, "one");
  await namespaces.delete("customers", account);
});

test("KV", async () => {
  const { namespaces } = client.kv;
  const { id } = await namespaces.create({ ...account, title: "notes" });
  const on = (resource, method, params) => call(resource, method, { namespace_id: id }, "key", params);
  await on(namespaces.values, "update", { value: "hello", metadata: { owner: "bob", list: ["a", "b"] } });
  assert.equal(await (await on(namespaces.values, "get")).text(), "hello");
  assert.deepEqual(await on(namespaces.metadata, "get"), { owner: "bob", list: ["a", "b"] });
  await assert.rejects(on(namespaces.values, "update", { value: "other", valeu: "typo" }), /form field \\?"valeu/);
  const bindings = [{ type: "kv_namespace", name: "KV", namespace_id: id }];
  await deploy("notes", says("await env.KV.get('key')"), { bindings });
  await expect("notes.localhost", "hello");
  await namespaces.bulkUpdate(id, { ...account, body: [{ key: "b", value: "1" }] });
  await on(namespaces.values, "delete");
  assert.deepEqual(await all(namespaces.keys.list(id, account)), [{ name: "b" }]);
  assert.equal((await namespaces.update(id, { ...account, title: "renamed" })).title, "renamed");
  await namespaces.delete(id, account);
  await assert.rejects(namespaces.get(id, account), { status: 404 });
});

test("D1", async () => {
  const { database } = client.d1;
  const { uuid } = await database.create({ ...account, name: "shop", primary_location_hint: "weur" });
  const query = async (sql, params) => (await all(database.query(uuid, { ...account, sql, params })))[0].results;
  await query("CREATE TABLE items (name TEXT)");
  await query("INSERT INTO items VALUES (?)", ["hat"]);
  assert.deepEqual(await query("SELECT * FROM items"), [{ name: "hat" }]);
  const { num_tables, file_size } = await database.get(uuid, account);
  assert.deepEqual([num_tables, file_size > 0], [1, true]);
  await database.edit(uuid, { ...account, read_replication: { mode: "disabled" } });
  await database.delete(uuid, account);
  assert.deepEqual(await all(database.list(account)), []);
});

test("R2", async () => {
  const { buckets } = client.r2;
  await buckets.create({ ...account, name: "files" });
  assert.equal((await buckets.edit("files", { ...account, storage_class: "Standard" })).name, "files");
  // Version 5 has no calls for objects.
  if (!isOld) {
    const inBucket = { ...account, bucket_name: "files" };
    const keys = ["a", "dir/b", "dir/é c"];
    for (const key of keys) await buckets.objects.upload(key, Buffer.from(key), inBucket);
    const listed = await all(buckets.objects.list("files", { ...account, per_page: 2 }));
    assert.deepEqual(
      listed.map(({ key, size }) => [key, size]),
      keys.map((key) => [key, Buffer.byteLength(key)]),
    );
    assert.equal(await (await buckets.objects.get("dir/é c", inBucket)).text(), "dir/é c");
    for (const key of keys) await buckets.objects.delete(key, inBucket);
  }
  await buckets.delete("files", account);
  assert.deepEqual((await buckets.list(account)).buckets, []);
});

test("a queue's messages are pulled, retried and acknowledged", async () => {
  const { queues } = client;
  const { queue_id } = await queues.create({ ...account, queue_name: "pulled" });
  await queues.consumers.create(queue_id, { ...account, type: "http_pull" });
  await queues.messages.push(queue_id, { ...account, body: "text", content_type: "text" });
  const pull = async () => (await queues.messages.pull(queue_id, { ...account, batch_size: 5 })).messages;
  const [first] = await pull();
  const retries = [{ lease_id: first.lease_id, delay_seconds: 0 }];
  assert.equal((await queues.messages.ack(queue_id, { ...account, retries })).retryCount, 1);
  const [second] = await pull();
  assert.deepEqual([second.id, second.body, second.attempts], [first.id, "text", 2]);
  const acks = [{ lease_id: second.lease_id }, { lease_id: "nonsense" }];
  const { ackCount, warnings } = await queues.messages.ack(queue_id, { ...account, acks });
  assert.deepEqual([ackCount, Object.keys(warnings), await pull()], [1, ["nonsense"], []]);
  await queues.delete(queue_id, account);
});

test("queues, Durable Objects and Workflows", async () => {
  const { queues, durableObjects, workflows } = client;
  const { queue_id } = await queues.create({ ...account, queue_name: "jobs" });
  const code = `import { DurableObject, WorkflowEntrypoint } from "cloudflare:workers";
    export class Log extends DurableObject {
      add(body) { this.ctx.storage.kv.put(JSON.stringify(body), 1) }
      count() { return [...this.ctx.storage.kv.list()].length }
    }
    export class Flow extends WorkflowEntrypoint { run(event, step) { return step.do("double", () => event.payload.n * 2) } }
    export default {
      async queue({ messages }, env) { for (const { body } of messages) await env.LOG.getByName(typeof body).add(body) },
      fetch: async (request, env) => new Response([await env.LOG.getByName("string").count(), await env.LOG.getByName("object").count()].join()),
    }`;
  await deploy("jobs", code, {
    bindings: [{ type: "durable_object_namespace", name: "LOG", class_name: "Log" }],
    migrations: { new_tag: "v1", new_sqlite_classes: ["Log"] },
  });
  await queues.messages.push(queue_id, { ...account, body: "text", content_type: "text" });
  await queues.messages.bulkPush(queue_id, { ...account, messages: [{ body: { a: 1 } }, { body: { a: 2 } }] });
  if (!isOld) assert.equal((await queues.getMetrics(queue_id, account)).backlog_count, 3);
  const consumer = { ...account, type: "worker", script_name: "jobs", settings: { max_wait_time_ms: 0 } };
  const { consumer_id } = await queues.consumers.create(queue_id, consumer);
  await eventually(() =>
    expect("jobs.localhost", "1,2").then(
      () => true,
      () => false,
    ),
  );
  await call(queues.consumers, "delete", { queue_id }, consumer_id);
  await queues.delete(queue_id, account);

  const [log] = await all(durableObjects.namespaces.list(account));
  assert.equal((await all(durableObjects.namespaces.objects.list(log.id, { ...account, limit: 1 }))).length, 2);

  await workflows.update("flow", { ...account, class_name: "Flow", script_name: "jobs" });
  const { id } = await workflows.instances.create("flow", { ...account, params: isOld ? { n: 4 } : `{"n": 4}` });
  await eventually(async () => (await call(workflows.instances, "get", { workflow_name: "flow" }, id)).output === 8);
  assert.equal((await all(workflows.instances.list("flow", account))).length, 1);
  await scripts.delete("jobs", account);
});
