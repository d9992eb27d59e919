// Builds an app into one Worker, with the SDK's own compiler.

import { randomBytes } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir, readFile, rm, writeFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { dirname, join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import type * as Builders from "@workflow/builders";
import { build, type Plugin } from "esbuild";
import { speedUp } from "./engine.ts";

export const outputFolder = ".workflow";

/** The compiler must be the one of the app's own SDK. */
async function loadBuilders(root: string): Promise<typeof Builders> {
  let path: string;
  try {
    const cli = createRequire(createRequire(join(root, "package.json")).resolve("workflow")).resolve(
      "@workflow/cli/package.json",
    );
    path = createRequire(cli).resolve("@workflow/builders");
  } catch {
    throw new Error("The Workflow SDK is not installed here. Run: npm install workflow@5");
  }
  return import(pathToFileURL(path).href);
}

/** Replaces the parts of the SDK that a Worker cannot run, or does not need. */
function forWorkers(out: string): Plugin {
  const absent = 'export const createWorld = () => { throw new Error("This Worker has only the World of Hearth") }';
  const stand: Record<string, string> = {
    "@workflow/world-local": absent,
    "@workflow/world-vercel": absent,
    "@vercel/functions": 'export { waitUntil } from "cloudflare:workers"',
  };
  return {
    name: "for-workers",
    setup(builder) {
      builder.onResolve({ filter: /^@(workflow\/world-(local|vercel)|vercel\/functions)$/ }, ({ path, importer }) =>
        /[\\/]@workflow[\\/]core[\\/]/.test(importer) ? { path, namespace: "stand-in" } : undefined,
      );
      builder.onLoad({ filter: /./, namespace: "stand-in" }, ({ path }) => ({ contents: stand[path] }));
      builder.onResolve({ filter: /^\.\/quickjs-\d+\.wasm$/ }, ({ path }) => ({ path, external: true }));
      builder.onLoad({ filter: /[\\/]quickjs-assets\.generated\.js$/ }, async ({ path }) => {
        const { quickjsWasm, quickjsExtensions, quickjsWasiVersion } = await import(pathToFileURL(path).href);
        const parts: { wasm: Uint8Array }[] = [{ wasm: quickjsWasm }, ...quickjsExtensions];
        await Promise.all(parts.map(({ wasm }, i) => writeFile(join(out, `quickjs-${i}.wasm`), wasm)));
        return {
          contents: `${parts.map((_, i) => `import wasm${i} from "./quickjs-${i}.wasm";`).join("")}
            const parts = [${parts.map(({ wasm: _, ...rest }, i) => `{ ...${JSON.stringify(rest)}, wasm: wasm${i} }`)}];
            export const quickjsWasm = wasm0, quickjsExtensions = parts.slice(1), quickjsWasiVersion = ${JSON.stringify(quickjsWasiVersion)};`,
        };
      });
      // This one draws a random number as it loads. The World does not keep the id.
      builder.onLoad({ filter: /[\\/]core[\\/]dist[\\/]runtime[\\/]compute-instance\.js$/ }, () => ({
        contents: 'export const COMPUTE_INSTANCE_ID = "cinst_worker"',
      }));
      builder.onLoad({ filter: /[\\/]quickjs-runtime\.js$/ }, async ({ path }) => ({
        contents: speedUp(await readFile(path, "utf8")),
      }));
    },
  };
}

/** Writes .workflow/worker.js, and returns the version's name. */
export async function bundle(entry: string, app: string): Promise<string> {
  const root = process.cwd();
  const out = join(root, outputFolder);
  const main = resolve(entry);
  if (!existsSync(main))
    throw new Error(`There is no ${entry}. Name the Worker's source, as in: hearth-world deploy src/index.ts`);
  const { BaseBuilder, createBaseBuilderConfig, createSwcPlugin, createPseudoPackagePlugin } = await loadBuilders(root);
  await rm(out, { recursive: true, force: true });
  await mkdir(out);
  await writeFile(join(out, ".gitignore"), "*\n");

  const registered: string[] = [];
  class Builder extends BaseBuilder {
    async build() {
      const inputFiles = await this.getInputFiles();
      const tsconfigPath = await this.findTsConfigPath();
      const discoveredEntries = await this.discoverEntries(inputFiles, out, tsconfigPath);
      registered.push(...discoveredEntries.discoveredSteps, ...discoveredEntries.discoveredSerdeFiles);
      await this.createCombinedBundle({
        ...{
          inputFiles,
          tsconfigPath,
          discoveredEntries,
          stepsOutfile: join(out, "steps.js"),
          flowOutfile: join(out, "flow.js"),
        },
        ...{ bundleFinalOutput: false, externalizeNonSteps: true, sourceStepRegistrationImports: true },
      });
    }
  }
  await new Builder({
    ...createBaseBuilderConfig({ workingDir: root, projectRoot: root, dirs: [dirname(main)], sourcemap: false }),
    buildTarget: "standalone",
  }).build();

  const version = `${app}-${Date.now().toString(36).padStart(9, "0")}-${randomBytes(3).toString("hex")}`;
  const builtins = createRequire(join(root, "package.json")).resolve("workflow/internal/builtins");
  await build({
    stdin: {
      resolveDir: out,
      contents: `import { withWorkflows } from ${JSON.stringify(join(import.meta.dirname, "app.js"))};
        import { POST } from "./flow.js";
        import * as app from ${JSON.stringify(main)};
        export * from ${JSON.stringify(main)};
        export default withWorkflows(app.default, POST, ${JSON.stringify(version)});`,
    },
    outfile: join(out, "worker.js"),
    bundle: true,
    format: "esm",
    platform: "node",
    target: "es2024",
    conditions: ["workerd", "worker"],
    external: ["cloudflare:*", "@opentelemetry/api"],
    keepNames: true,
    logLevel: "error",
    banner: {
      js: 'import { createRequire as hearthRequire } from "node:module"; const require = hearthRequire("file:///worker.js");',
    },
    plugins: [
      forWorkers(out),
      createPseudoPackagePlugin(),
      createSwcPlugin({
        mode: "step",
        projectRoot: root,
        moduleSpecifierRoot: root,
        sideEffectEntries: [builtins, ...registered],
      }),
    ],
  });
  return version;
}
