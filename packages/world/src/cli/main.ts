#!/usr/bin/env node
// hearth-world: installs the World, deploys apps that are Workers, and looks after both.

import { parseArgs } from "node:util";
import { Connection } from "../client/connection.ts";
import { overHttp } from "../client/http.ts";
import { type DeadLetter, type EpochStatus, latestOf, reason, versionPattern } from "../protocol.ts";
import { bundle, outputFolder } from "./bundle.ts";
import { defaultName, install, namespacePath } from "./install.ts";
import { api, appName, wrangler } from "./wrangler.ts";

const usage = `Usage: hearth-world COMMAND [--world NAME] [-- arguments for wrangler]

With the three variables that point wrangler at a node:
  install [--set NAME=VALUE]...   install the World, upgrade it, or change its settings
  deploy ENTRY                    build the app in this folder as a Worker, and deploy it
  build ENTRY                     only build it, into ${outputFolder}/, and print the version's name

With WORKFLOW_HEARTH_URL and WORKFLOW_HEARTH_TOKEN:
  status                          print the epochs in force; fails if SHARD_EPOCHS was refused
  dead                            list dead letters, up to 100
  redrive                         send all dead letters again
  sweep                           have every shard look for lost work now

With both:
  prune [--keep 10]               delete each app's versions that have no unfinished run, except the latest`;

async function ask<T>(question: string): Promise<T> {
  const { send, close } = overHttp({});
  return new Connection(send, () => new Map()).ask<T>(question).finally(close);
}

/** Deploys the small Worker by which the World learns an app's latest version. */
async function markLatest(world: string, app: string, version: string): Promise<void> {
  const form = new FormData();
  const code = `export default { fetch: () => new Response(${JSON.stringify(version)}) }`;
  form.set("metadata", JSON.stringify({ main_module: "latest.js", compatibility_date: "2026-01-01" }));
  form.set("latest.js", new File([code], "latest.js", { type: "application/javascript+module" }));
  await api("PUT", `${namespacePath(world)}/scripts/${latestOf(app)}`, form);
}

async function prune(world: string, keep: number): Promise<void> {
  if (!Number.isInteger(keep) || keep < 1) throw new Error("--keep takes a whole number, 1 or more");
  const scripts = (await api<{ id: string }[]>("GET", `${namespacePath(world)}/scripts`)) ?? [];
  const versions = scripts.map(({ id }) => id).filter((id) => versionPattern.test(id));
  const needed = await ask<string[]>("deployments");
  for (const ofApp of Map.groupBy(versions.sort(), (id) => versionPattern.exec(id)?.[1]).values()) {
    for (const id of ofApp.slice(0, -keep).filter((id) => !needed.includes(id))) {
      await api("DELETE", `${namespacePath(world)}/scripts/${id}`);
      console.log(`Deleted ${id}`);
    }
  }
}

async function main(all: string[]): Promise<void> {
  const end = all.includes("--") ? all.indexOf("--") : all.length;
  const passed = all.slice(end + 1);
  const { values, positionals } = parseArgs({
    args: all.slice(0, end),
    allowPositionals: true,
    options: {
      world: { type: "string", default: defaultName },
      set: { type: "string", multiple: true, default: [] },
      keep: { type: "string", default: "10" },
      help: { type: "boolean", short: "h" },
    },
  });
  const [command, entry] = positionals;
  if (!/^[a-z0-9][a-z0-9-]{1,61}[a-z0-9]$/.test(values.world))
    throw new Error("--world takes 3 to 63 lower-case letters, digits and dashes");
  switch (values.help ? "help" : command) {
    case "help":
      return console.log(usage);
    case "install": {
      const token = await install(values.world, values.set, passed);
      if (!token) return;
      console.error(
        "Apps on Node and the SDK's tools need the World's URL in WORKFLOW_HEARTH_URL, and this token, which is shown only now:",
      );
      return console.log(`export WORKFLOW_HEARTH_TOKEN=${token}`);
    }
    case "build":
    case "deploy": {
      if (!entry) throw new Error(`Name the Worker's source, as in: hearth-world ${command} src/index.ts`);
      const options = { config: { type: "string", short: "c" }, env: { type: "string", short: "e" } } as const;
      const chosen = parseArgs({ args: passed, options, strict: false }).values as { config?: string; env?: string };
      const log = console.log;
      console.log = console.error;
      const app = await appName({ config: chosen.config, env: chosen.env });
      const version = await bundle(entry, app);
      if (command === "deploy") {
        // The version must be there before a run can name it.
        const deploy = ["deploy", `${outputFolder}/worker.js`, ...passed];
        await wrangler([...deploy, "--dispatch-namespace", values.world, "--name", version]);
        await wrangler(deploy);
        if (!passed.includes("--dry-run")) await markLatest(values.world, app, version);
      }
      return log(version);
    }
    case "status": {
      const { epochs, refusal } = await ask<EpochStatus>("status");
      console.log(JSON.stringify(epochs));
      if (refusal) throw new Error(refusal);
      return;
    }
    case "dead":
      for (const { run, step, deployment, attempt, diedAt, error } of await ask<DeadLetter[]>("dead")) {
        console.log(JSON.stringify({ run, step, deployment, attempts: attempt, diedAt, error }));
      }
      return;
    case "redrive": {
      let total = 0;
      for (let sent = 100; sent === 100; total += sent) sent = await ask<number>("redrive");
      return console.log(`Sent ${total} again`);
    }
    case "sweep":
      return void (await ask("sweep"));
    case "prune":
      return prune(values.world, Number(values.keep));
    default:
      throw new Error(usage);
  }
}

await main(process.argv.slice(2)).catch((error) => {
  console.error(reason(error));
  process.exitCode = 1;
});
