// Builds dist/. The World's Worker is whole; the rest use the app's own SDK.

import { execFileSync } from "node:child_process";
import { rmSync } from "node:fs";
import { build } from "esbuild";

process.chdir(import.meta.dirname);
rmSync("dist", { recursive: true, force: true });
const shared = {
  absWorkingDir: import.meta.dirname,
  bundle: true,
  format: "esm",
  platform: "node",
  target: "es2024",
  outdir: "dist",
  external: ["cloudflare:*"] as string[],
} as const;
await build({ ...shared, entryPoints: { worker: "src/worker/index.ts" }, mainFields: ["module", "main"] });
await build({
  ...shared,
  entryPoints: { node: "src/client/node.ts", app: "src/app/worker.ts", cli: "src/cli/main.ts" },
  packages: "external",
});
execFileSync("npx", ["tsc", "--project", "tsconfig.types.json"], { stdio: "inherit" });
