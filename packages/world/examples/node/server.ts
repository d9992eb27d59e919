// Run `npx workflow build` first. Under Next.js or Nitro, the SDK's plugin does that and mounts the route.

import { readFile } from "node:fs/promises";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import express from "express";
import { getRun, start } from "workflow/api";

const built = new URL(".well-known/workflow/v1/", import.meta.url);
const flow: { POST(request: Request): Promise<Response> } = await import(`${built}flow.mjs`);
const { workflows } = JSON.parse(await readFile(new URL("manifest.json", built), "utf8"));
const app = express();

app.post("/.well-known/workflow/v1/flow", async (req, res) => {
  const init = { method: "POST", headers: req.headers as Record<string, string>, body: req, duplex: "half" } as const;
  const response = await flow.POST(new Request(`http://app${req.url}`, init));
  await pipeline(response.body ?? Readable.from([]), res.status(response.status)).catch(() => {});
});

app.get("/report", async (req, res) => {
  const run = await start(workflows["report.ts"].report, [String(req.query.words).split(",")]);
  res.type("text").send(run.runId);
});

app.get("/progress", async (req, res) => {
  const run = getRun<number>(String(req.query.run));
  res.type("text");
  for await (const line of run.getReadable<string>()) res.write(line);
  res.end(`${await run.returnValue} letters\n`);
});

app.listen(process.env.PORT ?? 3000);
