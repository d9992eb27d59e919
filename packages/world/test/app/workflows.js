import { createHook, createWebhook, FatalError, getStepMetadata, getWritable, RetryableError, sleep } from "workflow";
import { start } from "workflow/api";

const build = "BUILD";

async function double(n) {
  "use step";
  return 2 * n;
}

async function say(text) {
  "use step";
  const writer = getWritable().getWriter();
  await writer.write(text);
  writer.releaseLock();
}

async function end() {
  "use step";
  await getWritable().close();
  return build;
}

async function flaky() {
  "use step";
  const { attempt } = getStepMetadata();
  if (attempt < 3) throw new RetryableError("not yet", { retryAfter: 1000 });
  return attempt;
}

async function broken() {
  "use step";
  throw new FatalError("broken for good");
}

async function reverse(text) {
  "use step";
  return [...text].reverse().join("");
}

async function slow(ms) {
  "use step";
  const writer = getWritable().getWriter();
  await writer.write("began");
  writer.releaseLock();
  await new Promise((resolve) => setTimeout(resolve, ms));
  return "slow";
}

async function pour(megabytes) {
  "use step";
  const writer = getWritable().getWriter();
  for (let i = 0; i < megabytes * 4; i++) {
    const chunk = new Uint32Array(1 << 16).map((_, j) => Math.imul(i + 1, j + 0x9e3779b9) ^ (i << 7));
    await writer.write(new Uint8Array(chunk.buffer));
  }
  await writer.close();
}

async function textOf(request) {
  "use step";
  return request.text();
}

export async function one(n) {
  "use workflow";
  return double(n);
}

export async function sequential(count) {
  "use workflow";
  let sum = 0;
  for (let i = 0; i < count; i++) sum += await double(i);
  return sum;
}

export async function parallel(count) {
  "use workflow";
  const all = await Promise.all(Array.from({ length: count }, (_, i) => double(i)));
  return all.reduce((sum, n, i) => sum + (n === 2 * i ? n : Number.NaN), 0);
}

/** It has steps, a sleep, a hook and a stream. */
export async function mixed(token, n) {
  "use workflow";
  const hook = createHook({ token });
  await say("begun");
  const doubled = await Promise.all([1, 2, 3, 4, 5].map((i) => double(n + i)));
  await sleep("1s");
  const given = await hook;
  await say(given);
  return { sum: doubled.reduce((a, b) => a + b), given, builds: [build, await end()] };
}

export async function errors() {
  "use workflow";
  const attempts = await flaky();
  return [attempts, await broken().catch((error) => error.message)];
}

export async function fails() {
  "use workflow";
  await broken();
}

export async function large(text) {
  "use workflow";
  return reverse(text);
}

export async function hookBesideStep(token) {
  "use workflow";
  const hook = createHook({ token });
  const both = await Promise.all([slow(3000), hook]);
  await end();
  return both;
}

export async function webhook() {
  "use workflow";
  const hook = createWebhook();
  await say(hook.token);
  await end();
  return textOf(await hook);
}

/** It is long enough for a snapshot before each hook. */
export async function long(token) {
  "use workflow";
  const hook = createHook({ token });
  let sum = 0;
  for (let round = 0; round < 2; round++) {
    for (let i = 0; i < 40; i++) sum += await double(i);
    await say("waiting");
    sum += await hook;
  }
  return sum;
}

export async function stream(megabytes) {
  "use workflow";
  await pour(megabytes);
}

async function startOnLatest(token) {
  "use step";
  return (await start(mixed, [token, 0], { deploymentId: "latest" })).runId;
}

export async function handsOver(token) {
  "use workflow";
  try {
    await createHook({ token });
  } catch (error) {
    return [error.name, await startOnLatest(`${token}-next`)];
  }
}

export async function takes(token) {
  "use workflow";
  return await createHook({ token, experimental_force: true });
}

export async function slowStep(ms) {
  "use workflow";
  return await slow(ms);
}

export async function sleeps(ms) {
  "use workflow";
  await say("began");
  await sleep(ms);
  return await double(ms);
}

async function charge(url) {
  "use step";
  await fetch(url);
}
charge.maxRetries = 0;

/** The step that must not be repeated is the run's first, or comes after another. */
export async function chargesOnce(url, isFirst) {
  "use workflow";
  if (!isFirst) await double(1);
  return charge(url).then(
    () => "charged",
    () => "failed",
  );
}
