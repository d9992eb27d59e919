// Alchemy makes a Worker with its storage, or with --destroy deletes them all. WORD changes the Worker.

import alchemy from "alchemy";
import { D1Database, DurableObjectNamespace, KVNamespace, Queue, R2Bucket, Worker } from "alchemy/cloudflare";

const app = await alchemy("shop", { password: "for Alchemy's own state" });
const jobs = await Queue("jobs", { name: "jobs" });
await Worker("shop", {
  name: "shop",
  entrypoint: "worker.js",
  url: true,
  domains: ["www.shop.test"],
  crons: ["0 0 1 1 *"],
  eventSources: [jobs],
  bindings: {
    WORD: alchemy.secret(process.env.WORD),
    NOTES: await KVNamespace("notes", { title: "notes", values: [{ key: "note", value: "seeded" }] }),
    DB: await D1Database("db", { name: "db" }),
    FILES: await R2Bucket("files", { name: "files", empty: true }),
    JOBS: jobs,
    THINGS: DurableObjectNamespace("things", { className: "Thing", sqlite: true }),
  },
});
await app.finalize();
