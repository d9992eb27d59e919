import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { pipeline } from "node:stream/promises";
import { createWorldFromModule } from "@workflow/core/runtime";
import { setWorld } from "workflow/runtime";
import { route } from "./routes.js";

const built = new URL(".well-known/workflow/v1/", import.meta.url);
const flow = await import(`${built}flow.mjs`);
const webhook = await import(`${built}webhook.mjs`);
const { workflows } = JSON.parse(await readFile(new URL("manifest.json", built), "utf8"));

// The beta leaves loading the World to the framework.
const world = await createWorldFromModule(await import(process.env.WORKFLOW_TARGET_WORLD));
setWorld(world);

createServer(async (req, res) => {
  const body = req.method === "POST" ? req : undefined;
  const request = new Request(`http://app${req.url}`, {
    method: req.method,
    headers: req.headers,
    body,
    duplex: "half",
  });
  const sdk = { flow, webhook }[req.url.split("/")[4]];
  const response = await (sdk ? sdk.POST(request) : route(request, workflows["workflows.js"]));
  res.writeHead(response.status, Object.fromEntries(response.headers));
  await pipeline(response.body ?? [], res).catch(() => {});
}).listen(process.env.PORT, "127.0.0.1", () => world.start?.());
