// Installs the World, or changes its settings.

import { randomBytes } from "node:crypto";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parseEpochs, refuseChange } from "../epochs.ts";
import { api, wrangler } from "./wrangler.ts";

export const defaultName = "workflow-world";
export const namespacePath = (world: string) => `workers/dispatch/namespaces/${world}`;

const settings = ["SHARD_EPOCHS", "LOCATION_HINT", "RETENTION_DAYS", "STEP_CONCURRENCY", "MAX_ATTEMPTS"];
const regions = ["wnam", "enam", "sam", "weur", "eeur", "apac", "oc", "afr", "me"];
const classes = {
  STORES: "RunStore",
  QUEUES: "QueueShard",
  RUNNERS: "Runner",
  INDEXES: "IndexShard",
  REGISTRIES: "HookRegistry",
  LEDGER: "Ledger",
};

/** Time for wrangler to deploy, after which a new epoch must still be far enough away. */
const deployMs = 15_000;

function readSettings(given: string[]): Record<string, string> {
  const vars: Record<string, string> = {};
  for (const pair of given) {
    const [, name = pair, value] = /^([^=]*)=(.*)$/s.exec(pair) ?? [];
    if (!settings.includes(name) || value === undefined)
      throw new Error(`--set takes NAME=VALUE, with one of: ${settings.join(", ")}`);
    if (name === "LOCATION_HINT" && value && !regions.includes(value))
      throw new Error(`LOCATION_HINT is one of: ${regions.join(", ")}`);
    if (settings.indexOf(name) > 1 && !(Number(value) > 0 && Number(value) < Infinity))
      throw new Error(`${name} is a number above 0`);
    vars[name] = value;
  }
  return vars;
}

/** Returns the token if it is new. Settings that are not given stay as they are. */
export async function install(name: string, given: string[], wranglerArgs: string[]): Promise<string | undefined> {
  const changes = readSettings(given);
  const old = await api<{ bindings: { name: string; text?: string }[] }>("GET", `workers/scripts/${name}/settings`);
  const kept = Object.fromEntries(
    (old?.bindings ?? []).filter((b) => settings.includes(b.name)).map((b) => [b.name, b.text]),
  );
  const vars = { ...kept, ...changes };
  const epochs = parseEpochs(vars.SHARD_EPOCHS);
  const refusal =
    old &&
    changes.SHARD_EPOCHS !== undefined &&
    refuseChange(parseEpochs(kept.SHARD_EPOCHS), epochs, Date.now() + deployMs);
  if (refusal) throw new Error(refusal);

  if (!(await api("GET", `r2/buckets/${name}`))) await api("POST", "r2/buckets", { name });
  if (!(await api("GET", namespacePath(name)))) await api("POST", "workers/dispatch/namespaces", { name });
  // Versions are the account's own code, and must behave as its other Workers do.
  await api("PATCH", namespacePath(name), { trusted_workers: true });

  const secrets: Record<string, string> = {};
  for (const secret of ["WORLD_KEY", "WORLD_TOKEN"]) {
    if (!old?.bindings.some((b) => b.name === secret)) secrets[secret] = randomBytes(32).toString("base64url");
  }
  const config = {
    name,
    main: join(import.meta.dirname, "worker.js"),
    no_bundle: true,
    find_additional_modules: false,
    compatibility_date: "2026-12-01",
    observability: { enabled: true },
    vars: { ...vars, SHARD_EPOCHS: JSON.stringify(epochs) },
    durable_objects: { bindings: Object.entries(classes).map(([name, class_name]) => ({ name, class_name })) },
    migrations: [{ tag: "1", new_sqlite_classes: Object.values(classes) }],
    r2_buckets: [{ binding: "BLOBS", bucket_name: name }],
    dispatch_namespaces: [{ binding: "VERSIONS", namespace: name }],
    triggers: { crons: ["*/5 * * * *"] },
  };
  const folder = await mkdtemp(join(tmpdir(), "hearth-world-"));
  try {
    const [configFile, secretsFile] = [join(folder, "wrangler.json"), join(folder, "secrets.json")];
    await writeFile(configFile, JSON.stringify(config));
    await writeFile(secretsFile, JSON.stringify(secrets), { mode: 0o600 });
    await wrangler([
      "deploy",
      "--config",
      configFile,
      ...(Object.keys(secrets).length > 0 ? ["--secrets-file", secretsFile] : []),
      ...wranglerArgs,
    ]);
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
  return secrets.WORLD_TOKEN;
}
