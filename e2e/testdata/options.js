// Checks that the bindings accept nothing only to ignore it. The table below has an entry for each member of their
// interfaces in @cloudflare/workers-types, and `GET /` answers with a verdict on each.
//
// Bindings: KV, BUCKET, DB, QUEUE (which this Worker consumes) and THINGS (the SQLite class Thing).

import { DurableObject } from "cloudflare:workers";

// The three kinds of entry. Each makes a function from env to a verdict.

/** The probe returns true only if the member had its effect. */
const honoured = (probe) => async (env) => ((await probe(env)) === true ? "honoured" : "FAILED: it had no effect");

/** The probe must throw an error that has the word in it. By default, that is the member's name. */
const refused = (probe, word) => async (env, member) => {
  const message = await errorOf(() => probe(env));
  if (message === undefined) return "FAILED: it was accepted";
  const isNamed = message.toLowerCase().includes((word ?? member).toLowerCase());
  return isNamed ? "refused" : `FAILED: the error does not say "${word ?? member}": ${message}`;
};

/** The member can change no result. The reason is for the reader. */
const hint = (_reason) => async () => "hint";

// Helpers for all probes.

/** How long a probe may take, in milliseconds. */
const patience = 9000;

/** A name that no other probe has, in this run or in another. */
const unique = () => crypto.randomUUID();
const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);
const encode = (text) => new TextEncoder().encode(text);
const decode = (bytes) => new TextDecoder().decode(bytes);

/** The message of the error that the action throws, if it throws. */
async function errorOf(action) {
  try {
    await action();
  } catch (error) {
    return String(error?.message ?? error);
  }
}

const throws = async (action, pattern) => pattern.test((await errorOf(action)) ?? "");

/** Asks until the answer is truthy, and returns it. */
async function until(ask) {
  for (const deadline = Date.now() + patience; Date.now() < deadline; await scheduler.wait(100)) {
    const answer = await ask();
    if (answer) return answer;
  }
  throw new Error("it never happened");
}

/** Writes some keys to KV or R2 under a prefix of their own, and returns that prefix. */
async function fill(store, names) {
  const prefix = `${unique()}/`;
  await Promise.all(names.map((name) => store.put(prefix + name, "value")));
  return prefix;
}

// KV

/** Puts a key, and returns what a list says about it. */
async function listedAfterPut(env, options) {
  const key = unique();
  await env.KV.put(key, "value", options);
  return (await env.KV.list({ prefix: key })).keys[0];
}

const kvNames = (page, prefix) => page.keys.map(({ name }) => name.replace(prefix, "")).join();
const nowInSeconds = () => Math.floor(Date.now() / 1000);

const kv = {
  "KVNamespaceGetOptions.type": honoured(async ({ KV }) => {
    const key = unique();
    await KV.put(key, "[1]");
    const read = (type) => KV.get(key, { type });
    return (
      (await read("text")) === "[1]" &&
      same(await read("json"), [1]) &&
      (await read("arrayBuffer")) instanceof ArrayBuffer &&
      (await new Response(await read("stream")).text()) === "[1]" &&
      same((await KV.get([key], { type: "json" })).get(key), [1])
    );
  }),
  // The least value is 30 s, which is too long to wait. That a lower one fails shows that the value reaches KV.
  "KVNamespaceGetOptions.cacheTtl": honoured(
    async ({ KV }) =>
      (await KV.get(unique(), { cacheTtl: 30 })) === null &&
      (await throws(() => KV.get(unique(), { cacheTtl: 29 }), /cache.?ttl/i)) &&
      (await throws(() => KV.get([unique()], { cacheTtl: 29 }), /cache.?ttl/i)),
  ),

  "KVNamespacePutOptions.expiration": honoured(async (env) => {
    const expiration = nowInSeconds() + 600;
    return (await listedAfterPut(env, { expiration })).expiration === expiration;
  }),
  "KVNamespacePutOptions.expirationTtl": honoured(async (env) => {
    const { expiration } = await listedAfterPut(env, { expirationTtl: 600 });
    return Math.abs(expiration - nowInSeconds() - 600) < 30;
  }),
  "KVNamespacePutOptions.metadata": honoured(async (env) => {
    const metadata = { colour: "grün" };
    const listed = await listedAfterPut(env, { metadata });
    return same(listed.metadata, metadata) && same((await env.KV.getWithMetadata(listed.name)).metadata, metadata);
  }),

  "KVNamespaceListOptions.limit": honoured(async ({ KV }) => {
    const prefix = await fill(KV, ["a", "b"]);
    const page = await KV.list({ prefix, limit: 1 });
    return kvNames(page, prefix) === "a" && !page.list_complete;
  }),
  "KVNamespaceListOptions.prefix": honoured(async ({ KV }) => {
    const prefix = await fill(KV, ["a", "b1", "b2", "c"]);
    return kvNames(await KV.list({ prefix: `${prefix}b` }), prefix) === "b1,b2";
  }),
  "KVNamespaceListOptions.cursor": honoured(async ({ KV }) => {
    const prefix = await fill(KV, ["a", "b"]);
    const { cursor } = await KV.list({ prefix, limit: 1 });
    return kvNames(await KV.list({ prefix, cursor }), prefix) === "b";
  }),
};

// R2

const digits = "0123456789";
/** A key for encryption with the customer's own key: 32 bytes, in hex. */
const ssecKey = "ab".repeat(32);

/** Each of these two stores a new object, and returns what head() then says about it. */
async function putWhole(env, options) {
  const { key } = await env.BUCKET.put(unique(), digits, options);
  return env.BUCKET.head(key);
}

async function putInParts(env, options) {
  const upload = await env.BUCKET.createMultipartUpload(unique(), options);
  await upload.complete([await upload.uploadPart(1, digits)]);
  return env.BUCKET.head(upload.key);
}

async function readRange(env, range) {
  const { key } = await putWhole(env);
  return (await env.BUCKET.get(key, { range })).text();
}

/** From an object, `conditions` makes one that it meets and one that it fails. A get and a put must obey both. */
const obeysConditions = (conditions) => async (env) => {
  const object = await putWhole(env);
  const { met, failed } = conditions(object);
  const reads = async (onlyIf) => (await (await env.BUCKET.get(object.key, { onlyIf })).text?.()) === digits;
  const writes = async (onlyIf) => (await env.BUCKET.put(object.key, "new", { onlyIf })) !== null;
  return !(await reads(failed)) && !(await writes(failed)) && (await reads(met)) && (await writes(met));
};

const shifted = (date, milliseconds) => new Date(date.getTime() + milliseconds);

/** The right checksum is kept, and a wrong one stores nothing. */
const checksChecksum = (field, algorithm) => async (env) => {
  const right = await crypto.subtle.digest(algorithm, encode(digits));
  const { checksums } = await putWhole(env, { [field]: right });
  const key = unique();
  return (
    same([...new Uint8Array(checksums[field])], [...new Uint8Array(right)]) &&
    (await throws(() => env.BUCKET.put(key, "other bytes", { [field]: right }), /checksum/i)) &&
    (await env.BUCKET.head(key)) === null
  );
};

const keeps = (put, field, value) => async (env) => same((await put(env, { [field]: value }))[field], value);
const keepsHeader = (field, value) => keeps(putWhole, "httpMetadata", { [field]: value });

const r2Names = (page, prefix) => page.objects.map(({ key }) => key.replace(prefix, "")).join();

const r2 = {
  "R2GetOptions.onlyIf": honoured(async (env) => {
    const { key, httpEtag } = await putWhole(env);
    const hasBody = async (name) => "body" in (await env.BUCKET.get(key, { onlyIf: new Headers([[name, httpEtag]]) }));
    return (await hasBody("If-Match")) && !(await hasBody("If-None-Match"));
  }),
  "R2GetOptions.range": honoured(async (env) => (await readRange(env, new Headers({ Range: "bytes=2-4" }))) === "234"),
  "R2GetOptions.ssecKey": refused(async (env) => env.BUCKET.get((await putWhole(env)).key, { ssecKey })),

  "R2Range.offset": honoured(async (env) => (await readRange(env, { offset: 7 })) === "789"),
  "R2Range.length": honoured(
    async (env) =>
      (await readRange(env, { length: 3 })) === "012" && (await readRange(env, { offset: 4, length: 2 })) === "45",
  ),
  "R2Range.suffix": honoured(async (env) => (await readRange(env, { suffix: 2 })) === "89"),

  "R2PutOptions.onlyIf": honoured(async ({ BUCKET }) => {
    const key = unique();
    const create = () => BUCKET.put(key, digits, { onlyIf: new Headers({ "If-None-Match": "*" }) });
    return (await Promise.all([create(), create(), create()])).filter(Boolean).length === 1;
  }),
  "R2PutOptions.httpMetadata": honoured(async (env) => {
    const object = await putWhole(env, { httpMetadata: new Headers({ "Content-Type": "text/csv" }) });
    return object.httpMetadata.contentType === "text/csv";
  }),
  "R2PutOptions.customMetadata": honoured(keeps(putWhole, "customMetadata", { Colour: "grün" })),
  "R2PutOptions.md5": honoured(checksChecksum("md5", "MD5")),
  "R2PutOptions.sha1": honoured(checksChecksum("sha1", "SHA-1")),
  "R2PutOptions.sha256": honoured(checksChecksum("sha256", "SHA-256")),
  "R2PutOptions.sha384": honoured(checksChecksum("sha384", "SHA-384")),
  "R2PutOptions.sha512": honoured(checksChecksum("sha512", "SHA-512")),
  "R2PutOptions.storageClass": honoured(keeps(putWhole, "storageClass", "InfrequentAccess")),
  "R2PutOptions.ssecKey": refused((env) => putWhole(env, { ssecKey })),

  "R2MultipartOptions.httpMetadata": honoured(keeps(putInParts, "httpMetadata", { contentType: "text/csv" })),
  "R2MultipartOptions.customMetadata": honoured(keeps(putInParts, "customMetadata", { Colour: "grün" })),
  "R2MultipartOptions.storageClass": honoured(keeps(putInParts, "storageClass", "InfrequentAccess")),
  "R2MultipartOptions.ssecKey": refused(({ BUCKET }) => BUCKET.createMultipartUpload(unique(), { ssecKey })),

  "R2UploadPartOptions.ssecKey": refused(async ({ BUCKET }) => {
    const upload = await BUCKET.createMultipartUpload(unique());
    await upload.uploadPart(1, digits, { ssecKey });
  }),

  "R2ListOptions.limit": honoured(async ({ BUCKET }) => {
    const prefix = await fill(BUCKET, ["a", "b"]);
    const page = await BUCKET.list({ prefix, limit: 1 });
    return r2Names(page, prefix) === "a" && page.truncated;
  }),
  "R2ListOptions.prefix": honoured(async ({ BUCKET }) => {
    const prefix = await fill(BUCKET, ["a", "b1", "b2", "c"]);
    return r2Names(await BUCKET.list({ prefix: `${prefix}b` }), prefix) === "b1,b2";
  }),
  "R2ListOptions.cursor": honoured(async ({ BUCKET }) => {
    const prefix = await fill(BUCKET, ["a", "b"]);
    const { cursor } = await BUCKET.list({ prefix, limit: 1 });
    return r2Names(await BUCKET.list({ prefix, cursor }), prefix) === "b";
  }),
  "R2ListOptions.delimiter": honoured(async ({ BUCKET }) => {
    const prefix = await fill(BUCKET, ["a", "b/1", "c:1"]);
    const splits = async (delimiter, objects, folder) => {
      const page = await BUCKET.list({ prefix, delimiter });
      return r2Names(page, prefix) === objects && same(page.delimitedPrefixes, [prefix + folder]);
    };
    return (await splits("/", "a,c:1", "b/")) && (await splits(":", "a,b/1", "c:"));
  }),
  "R2ListOptions.startAfter": honoured(async ({ BUCKET }) => {
    const prefix = await fill(BUCKET, ["a", "b"]);
    return r2Names(await BUCKET.list({ prefix, startAfter: `${prefix}a` }), prefix) === "b";
  }),
  "R2ListOptions.include": honoured(async (env) => {
    const { key } = await putWhole(env, { httpMetadata: { contentType: "text/csv" }, customMetadata: { n: "1" } });
    const shown = async (include) => {
      const [object] = (await env.BUCKET.list({ prefix: key, include })).objects;
      return [object.httpMetadata?.contentType, object.customMetadata?.n].join();
    };
    return (await shown(["httpMetadata"])) === "text/csv," && (await shown(["customMetadata"])) === ",1";
  }),

  "R2Conditional.etagMatches": honoured(
    obeysConditions(({ etag }) => ({ met: { etagMatches: etag }, failed: { etagMatches: "other" } })),
  ),
  "R2Conditional.etagDoesNotMatch": honoured(
    obeysConditions(({ etag }) => ({ met: { etagDoesNotMatch: "other" }, failed: { etagDoesNotMatch: etag } })),
  ),
  "R2Conditional.uploadedBefore": honoured(
    obeysConditions(({ uploaded }) => ({
      met: { uploadedBefore: shifted(uploaded, 1) },
      failed: { uploadedBefore: shifted(uploaded, -1) },
    })),
  ),
  "R2Conditional.uploadedAfter": honoured(
    obeysConditions(({ uploaded }) => ({
      met: { uploadedAfter: shifted(uploaded, -1) },
      failed: { uploadedAfter: shifted(uploaded, 1) },
    })),
  ),
  // A time that is 1 ms off is no earlier or later in whole seconds, so long as it is in the same second.
  "R2Conditional.secondsGranularity": honoured(
    obeysConditions(({ uploaded }) => {
      const beginsSecond = uploaded.getMilliseconds() === 0;
      const met = beginsSecond ? { uploadedBefore: shifted(uploaded, 1) } : { uploadedAfter: shifted(uploaded, -1) };
      return { met, failed: { ...met, secondsGranularity: true } };
    }),
  ),

  "R2HTTPMetadata.contentType": honoured(keepsHeader("contentType", "text/csv")),
  "R2HTTPMetadata.contentLanguage": honoured(keepsHeader("contentLanguage", "de")),
  "R2HTTPMetadata.contentDisposition": honoured(keepsHeader("contentDisposition", 'attachment; filename="a.csv"')),
  "R2HTTPMetadata.contentEncoding": honoured(keepsHeader("contentEncoding", "gzip")),
  "R2HTTPMetadata.cacheControl": honoured(keepsHeader("cacheControl", "max-age=7")),
  "R2HTTPMetadata.cacheExpiry": honoured(keepsHeader("cacheExpiry", new Date("2040-01-02T03:04:05Z"))),
};

// D1

/** Makes a table with one column, n, whose values cannot repeat. It returns the table's name. */
async function newTable(db) {
  const table = `"${unique()}"`;
  await db.prepare(`CREATE TABLE ${table} (n INTEGER UNIQUE)`).run();
  return table;
}

const countRows = (db, table) => db.prepare(`SELECT count(*) AS n FROM ${table}`).first("n");
const twoRows = "SELECT 1 AS n UNION ALL SELECT 2";

const prepares = async (db) => (await db.prepare("SELECT 6 * 7 AS n").first("n")) === 42;

/** A batch runs in order, and is all or nothing. */
async function batches(db) {
  const table = await newTable(db);
  const insert = (n) => db.prepare(`INSERT INTO ${table} VALUES (?)`).bind(n);
  const [, read] = await db.batch([insert(1), db.prepare(`SELECT n FROM ${table}`)]);
  return (
    same(read.results, [{ n: 1 }]) &&
    (await throws(() => db.batch([insert(2), insert(1)]), /UNIQUE/)) &&
    (await countRows(db, table)) === 1
  );
}

const d1 = {
  "D1Database.prepare": honoured(({ DB }) => prepares(DB)),
  "D1Database.batch": honoured(({ DB }) => batches(DB)),
  "D1Database.exec": honoured(async ({ DB }) => {
    const table = await newTable(DB);
    const { count } = await DB.exec(`INSERT INTO ${table} VALUES (1)\nINSERT INTO ${table} VALUES (2)`);
    return count === 2 && (await countRows(DB, table)) === 2;
  }),
  "D1Database.withSession": honoured(async ({ DB }) => {
    const first = DB.withSession("first-primary");
    const table = await newTable(first);
    const next = DB.withSession(first.getBookmark());
    return next.getBookmark() !== null && (await countRows(next, table)) === 0;
  }),
  // Cloudflare too refuses it, except for databases from D1's alpha.
  "D1Database.dump": refused(({ DB }) => DB.dump()),

  "D1DatabaseSession.prepare": honoured(({ DB }) => prepares(DB.withSession())),
  "D1DatabaseSession.batch": honoured(({ DB }) => batches(DB.withSession())),
  "D1DatabaseSession.getBookmark": honoured(async ({ DB }) => {
    const session = DB.withSession();
    const atFirst = session.getBookmark();
    await newTable(session);
    const earlier = session.getBookmark();
    await newTable(session);
    return atFirst === null && typeof earlier === "string" && earlier < session.getBookmark();
  }),

  "D1PreparedStatement.bind": honoured(async ({ DB }) => {
    const statement = DB.prepare("SELECT ?2 AS a, ?1 AS b, ?3 AS c, hex(?4) AS d");
    return same(await statement.bind(1.5, "text", null, new Uint8Array([255])).raw(), [["text", 1.5, null, "FF"]]);
  }),
  "D1PreparedStatement.first": honoured(
    async ({ DB }) => same(await DB.prepare(twoRows).first(), { n: 1 }) && (await DB.prepare(twoRows).first("n")) === 1,
  ),
  "D1PreparedStatement.run": honoured(async ({ DB }) => {
    const table = await newTable(DB);
    const { meta } = await DB.prepare(`INSERT INTO ${table} VALUES (1), (2)`).run();
    return meta.changes === 2 && (await countRows(DB, table)) === 2;
  }),
  "D1PreparedStatement.all": honoured(async ({ DB }) =>
    same((await DB.prepare(twoRows).all()).results, [{ n: 1 }, { n: 2 }]),
  ),
  "D1PreparedStatement.raw": honoured(
    async ({ DB }) =>
      same(await DB.prepare(twoRows).raw(), [[1], [2]]) &&
      same(await DB.prepare(twoRows).raw({ columnNames: true }), [["n"], [1], [2]]),
  ),
};

// Queues. Each message has an ID in its body, and the consumer notes its deliveries in the Thing of that name.

const delaySeconds = 2;
/** Two clocks may differ a little, so a delay may seem this many milliseconds short. */
const slack = 100;

function idOf(body) {
  if (typeof body === "string") return body;
  return body.id ?? decode(body);
}

async function consume(message, env) {
  const { body, timestamp, attempts } = message;
  await env.THINGS.getByName(idOf(body)).note({ body, age: Date.now() - timestamp.getTime() });
  if (body.retry && attempts === 1) message.retry(body.retry);
  else message.ack();
}

/** Waits for so many deliveries of a message. Each has the body, and the message's age in milliseconds. */
function deliveries(env, id, count = 1) {
  return until(async () => {
    const notes = await env.THINGS.getByName(id).notes();
    return notes.length >= count && notes;
  });
}

/** `send` gets an ID, and sends a message with it. This returns the first delivery. */
async function delivered(env, send) {
  const id = unique();
  await send(id);
  return (await deliveries(env, id))[0];
}

const isDelayed = (milliseconds) => milliseconds >= delaySeconds * 1000 - slack;

/** `send` gets a body and a content type. Each type must bring the body as that type would. */
async function keepsContentTypes(env, send) {
  const bodyAfter = async (type, make) => (await delivered(env, (id) => send(make(id), type))).body;
  const withDate = (id) => ({ id, date: new Date() });
  const [v8, json, text, bytes] = await Promise.all([
    bodyAfter("v8", withDate),
    bodyAfter("json", withDate),
    bodyAfter("text", String),
    bodyAfter("bytes", encode),
  ]);
  return v8.date instanceof Date && typeof json.date === "string" && typeof text === "string" && bytes.byteLength > 0;
}

const queues = {
  "Queue.send": honoured(async (env) => (await delivered(env, (id) => env.QUEUE.send({ id, n: 1 }))).body.n === 1),
  "Queue.sendBatch": honoured(async (env) => {
    const ids = [unique(), unique()];
    await env.QUEUE.sendBatch(ids.map((id) => ({ body: { id } })));
    const all = await Promise.all(ids.map((id) => deliveries(env, id)));
    return all.every(([{ body }], i) => body.id === ids[i]);
  }),
  "Queue.metrics": honoured(async ({ QUEUE }) => {
    await QUEUE.send({ id: unique(), padding: "x".repeat(5000) }, { delaySeconds: 60 });
    const { backlogCount, backlogBytes, oldestMessageTimestamp } = await QUEUE.metrics();
    return backlogCount >= 1 && backlogBytes >= 5000 && oldestMessageTimestamp instanceof Date;
  }),

  "QueueSendOptions.contentType": honoured((env) =>
    keepsContentTypes(env, (body, contentType) => env.QUEUE.send(body, { contentType })),
  ),
  "QueueSendOptions.delaySeconds": honoured(async (env) =>
    isDelayed((await delivered(env, (id) => env.QUEUE.send({ id }, { delaySeconds }))).age),
  ),

  "QueueSendBatchOptions.delaySeconds": honoured(async (env) =>
    isDelayed((await delivered(env, (id) => env.QUEUE.sendBatch([{ body: { id } }], { delaySeconds }))).age),
  ),

  "MessageSendRequest.body": honoured(
    async (env) => (await delivered(env, (id) => env.QUEUE.sendBatch([{ body: { id, n: 1 } }]))).body.n === 1,
  ),
  "MessageSendRequest.contentType": honoured((env) =>
    keepsContentTypes(env, (body, contentType) => env.QUEUE.sendBatch([{ body, contentType }])),
  ),
  // A message's own delay takes the place of its batch's.
  "MessageSendRequest.delaySeconds": honoured(async (env) => {
    const send = (id) => env.QUEUE.sendBatch([{ body: { id }, delaySeconds }], { delaySeconds: 60 });
    return isDelayed((await delivered(env, send)).age);
  }),

  "QueueRetryOptions.delaySeconds": honoured(async (env) => {
    const id = unique();
    await env.QUEUE.send({ id, retry: { delaySeconds } });
    const [first, second] = await deliveries(env, id, 2);
    return isDelayed(second.age - first.age);
  }),
};

// The Cache API. Its URLs are only names: nothing is fetched.

/** Puts a response in the cache, and returns its URL. */
async function cached() {
  const url = `https://options.test/${unique()}`;
  await caches.default.put(url, new Response(digits, { headers: { "Cache-Control": "max-age=60" } }));
  return url;
}

const cachedText = async (request, options) => (await caches.default.match(request, options))?.text();

const cache = {
  "Cache.put": honoured(async () => (await cachedText(await cached())) === digits),
  "Cache.match": honoured(async () => {
    const url = await cached();
    const part = await cachedText(new Request(url, { headers: { Range: "bytes=2-4" } }));
    return part === "234" && (await cachedText(`${url}?other`)) === undefined;
  }),
  "Cache.delete": honoured(async () => {
    const url = await cached();
    return (await caches.default.delete(url)) && !(await cachedText(url)) && !(await caches.default.delete(url));
  }),

  "CacheQueryOptions.ignoreMethod": honoured(async () => {
    const post = new Request(await cached(), { method: "POST" });
    return (
      (await cachedText(post)) === undefined &&
      (await cachedText(post, { ignoreMethod: true })) === digits &&
      !(await caches.default.delete(post)) &&
      (await caches.default.delete(post, { ignoreMethod: true }))
    );
  }),
};

// Durable Objects

/** A function cannot be sent to an object, so the object finds it here by its number. */
const storageProbes = [];

/** Makes a probe that runs in a new Thing, and gets that object's storage. */
function inThing(probe) {
  const number = storageProbes.push(probe) - 1;
  return (env) => env.THINGS.getByName(unique()).runProbe(number);
}

const letters = { a: 1, b1: 2, b2: 3, c: 4 };
const inAnHour = () => Date.now() + 3_600_000;

/** The entries for the options that storage.list() and storage.kv.list() both have. */
function listOptions(interfaceName, list) {
  const lists = (options, expected) =>
    honoured(
      inThing(async (storage) => {
        await storage.put(letters);
        return [...(await list(storage, options))].map(([key]) => key).join() === expected;
      }),
    );
  return {
    [`${interfaceName}.start`]: lists({ start: "b2" }, "b2,c"),
    [`${interfaceName}.startAfter`]: lists({ startAfter: "b2" }, "c"),
    [`${interfaceName}.end`]: lists({ end: "b2" }, "a,b1"),
    [`${interfaceName}.prefix`]: lists({ prefix: "b" }, "b1,b2"),
    [`${interfaceName}.reverse`]: lists({ reverse: true }, "c,b2,b1,a"),
    [`${interfaceName}.limit`]: lists({ limit: 2 }, "a,b1"),
  };
}

/** `transact` runs a function in a transaction. What that wrote must stay, unless it threw. */
const isAtomic = (transact) => async (storage) => {
  await transact(storage, () => storage.kv.put("kept", 1));
  const undone = () => {
    storage.kv.put("undone", 1);
    throw new Error("on purpose");
  };
  const threw = await throws(() => transact(storage, undone), /on purpose/);
  return threw && storage.kv.get("kept") === 1 && storage.kv.get("undone") === undefined;
};

const allowConcurrency = hint("It lets other events run while storage is awaited, and none has to.");
const allowUnconfirmed = hint("It lets an answer leave before the write is safe, and none has to.");
const noCache = hint("It only says what is not worth keeping in memory.");

const objects = {
  "DurableObjectStorage.get": honoured(
    inThing(async (storage) => {
      await storage.put(letters);
      return (await storage.get("a")) === 1 && same([...(await storage.get(["c", "none"]))], [["c", 4]]);
    }),
  ),
  "DurableObjectStorage.list": honoured(
    inThing(async (storage) => {
      await storage.put(letters);
      return same(Object.fromEntries(await storage.list()), letters);
    }),
  ),
  "DurableObjectStorage.put": honoured(
    inThing(async (storage) => {
      await storage.put("set", new Set([1]));
      return (await storage.get("set")).has(1);
    }),
  ),
  "DurableObjectStorage.delete": honoured(
    inThing(async (storage) => {
      await storage.put(letters);
      const counted = (await storage.delete("a")) && (await storage.delete(["b1", "b2", "none"])) === 2;
      return counted && same([...(await storage.list())], [["c", 4]]);
    }),
  ),
  "DurableObjectStorage.deleteAll": honoured(
    inThing(async (storage) => {
      storage.sql.exec("CREATE TABLE t (n)");
      await storage.put(letters);
      await storage.setAlarm(inAnHour());
      await storage.deleteAll();
      const tableIsGone = await throws(() => storage.sql.exec("SELECT * FROM t"), /no such table/);
      return tableIsGone && (await storage.list()).size === 0 && (await storage.getAlarm()) === null;
    }),
  ),
  "DurableObjectStorage.transaction": honoured(inThing(isAtomic((storage, f) => storage.transaction(async () => f())))),
  "DurableObjectStorage.transactionSync": honoured(inThing(isAtomic((storage, f) => storage.transactionSync(f)))),
  "DurableObjectStorage.getAlarm": honoured(
    inThing(async (storage) => {
      const time = inAnHour();
      const atFirst = await storage.getAlarm();
      await storage.setAlarm(time);
      return atFirst === null && (await storage.getAlarm()) === time;
    }),
  ),
  "DurableObjectStorage.setAlarm": honoured(
    inThing(async (storage) => {
      await storage.setAlarm(Date.now() + 100);
      return until(() => storage.kv.get("rang"));
    }),
  ),
  "DurableObjectStorage.deleteAlarm": honoured(
    inThing(async (storage) => {
      await storage.setAlarm(inAnHour());
      await storage.deleteAlarm();
      return (await storage.getAlarm()) === null;
    }),
  ),
  "DurableObjectStorage.sync": honoured(async ({ THINGS }) => {
    const name = unique();
    await errorOf(() => THINGS.getByName(name).noteSyncAndCrash("safe"));
    return same(await THINGS.getByName(name).notes(), ["safe"]);
  }),
  "DurableObjectStorage.sql": honoured(inThing(({ sql }) => sql.exec("SELECT 6 * 7 AS n").one().n === 42)),
  "DurableObjectStorage.kv": honoured(
    inThing(async (storage) => {
      await storage.put("a", 1);
      return storage.kv.get("a") === 1;
    }),
  ),
  // A bookmark is a promise that the object can be put back. If it cannot be, none may be given out.
  "DurableObjectStorage.getCurrentBookmark": refused(
    inThing((storage) => storage.getCurrentBookmark()),
    "point-in-time recovery",
  ),
  "DurableObjectStorage.getBookmarkForTime": refused(
    inThing((storage) => storage.getBookmarkForTime(Date.now() - 1000)),
    "point-in-time recovery",
  ),
  "DurableObjectStorage.onNextSessionRestoreBookmark": refused(
    inThing((storage) => storage.onNextSessionRestoreBookmark(`00000000-00000000-00000000-${"0".repeat(32)}`)),
    "point-in-time recovery",
  ),

  "SqlStorage.exec": honoured(
    inThing(({ sql }) => {
      sql.exec("CREATE TABLE t (n); INSERT INTO t VALUES (?), (?)", 1, "two");
      return same(sql.exec("SELECT n FROM t").toArray(), [{ n: 1 }, { n: "two" }]);
    }),
  ),
  "SqlStorage.databaseSize": honoured(
    inThing(({ sql }) => {
      const before = sql.databaseSize;
      sql.exec("CREATE TABLE t AS SELECT zeroblob(50000)");
      return sql.databaseSize >= before + 50_000;
    }),
  ),
  "SqlStorage.Cursor": honoured(inThing(({ sql }) => sql.exec("SELECT 1") instanceof sql.Cursor)),
  "SqlStorage.Statement": hint("It is a class with no members, and no method in the types makes one."),

  "SyncKvStorage.get": honoured(
    inThing(async (storage) => {
      await storage.put(letters);
      return storage.kv.get("c") === 4 && storage.kv.get("none") === undefined;
    }),
  ),
  "SyncKvStorage.list": honoured(
    inThing(async (storage) => {
      await storage.put(letters);
      return same(Object.fromEntries(storage.kv.list()), letters);
    }),
  ),
  "SyncKvStorage.put": honoured(
    inThing(async (storage) => {
      storage.kv.put("a", 1);
      return (await storage.get("a")) === 1;
    }),
  ),
  "SyncKvStorage.delete": honoured(
    inThing(({ kv }) => {
      kv.put("a", 1);
      return kv.delete("a") && kv.get("a") === undefined && !kv.delete("a");
    }),
  ),

  ...listOptions("SyncKvListOptions", (storage, options) => storage.kv.list(options)),
  ...listOptions("DurableObjectListOptions", (storage, options) => storage.list(options)),
  "DurableObjectListOptions.allowConcurrency": allowConcurrency,
  "DurableObjectListOptions.noCache": noCache,

  "DurableObjectGetOptions.allowConcurrency": allowConcurrency,
  "DurableObjectGetOptions.noCache": noCache,

  "DurableObjectPutOptions.allowConcurrency": allowConcurrency,
  "DurableObjectPutOptions.allowUnconfirmed": allowUnconfirmed,
  "DurableObjectPutOptions.noCache": noCache,

  "DurableObjectGetAlarmOptions.allowConcurrency": allowConcurrency,

  "DurableObjectSetAlarmOptions.allowConcurrency": allowConcurrency,
  "DurableObjectSetAlarmOptions.allowUnconfirmed": allowUnconfirmed,

  "DurableObjectNamespaceGetDurableObjectOptions.locationHint": hint("An object acts the same wherever it runs."),
  "DurableObjectNamespaceGetDurableObjectOptions.routingMode": hint("With no replicas, each call goes to the primary."),
  // No probe could see it: it acts only when a connection is lost, and an error from the object is never retried.
  "DurableObjectNamespaceGetDurableObjectOptions.retry": hint("It is a ceiling on retries, and a call may still fail."),

  "DurableObjectNamespaceNewUniqueIdOptions.jurisdiction": refused(({ THINGS }) =>
    THINGS.newUniqueId({ jurisdiction: "eu" }),
  ),
};

const table = { ...kv, ...r2, ...d1, ...queues, ...cache, ...objects };

export class Thing extends DurableObject {
  runProbe(number) {
    return storageProbes[number](this.ctx.storage);
  }

  notes() {
    return this.ctx.storage.kv.get("notes") ?? [];
  }

  note(value) {
    this.ctx.storage.kv.put("notes", [...this.notes(), value]);
  }

  /** Without the sync, the crash would undo the note. */
  async noteSyncAndCrash(value) {
    this.note(value);
    await this.ctx.storage.sync();
    this.ctx.abort("on purpose");
  }

  alarm() {
    this.ctx.storage.kv.put("rang", true);
  }
}

export default {
  async fetch(_request, env) {
    const late = scheduler.wait(patience).then(() => "FAILED: it took too long");
    const verdicts = Object.entries(table).map(async ([name, judge]) => {
      const verdict = judge(env, name.split(".")[1]).catch((error) => `FAILED: it threw ${error}`);
      return [name, await Promise.race([verdict, late])];
    });
    return Response.json(Object.fromEntries(await Promise.all(verdicts)));
  },

  async queue(batch, env) {
    await Promise.all(batch.messages.map((message) => consume(message, env)));
  },
};
