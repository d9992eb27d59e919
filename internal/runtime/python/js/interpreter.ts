// Makes Pyodide's Wasm instance, with its files.

import { mountFiles } from "./files";
import type { Parts, Settings } from "./parts";
import type { API, Emscripten, Imports } from "./pyodide";
import { compileByGuard, type Scope } from "./scope";

const home = "/session";

export interface Hooks {
  /** May replace what the interpreter imports. The module is not whole yet. */
  beforeInstantiation?(module: Emscripten, imports: Imports): void;
  /** The interpreter's memory is as C has it before main(). */
  beforeMain?(module: Emscripten): void;
}

function prepareFiles(module: Emscripten, parts: Parts, { python, index, own }: Settings): void {
  const { FS } = module;
  const packages = `/lib/python${python}/site-packages`;
  FS.mkdirTree(`/lib/python${python}/lib-dynload`);
  for (const [path, text] of Object.entries(own)) {
    FS.mkdirTree(`${packages}/${path.slice(0, path.lastIndexOf("/"))}`);
    FS.writeFile(`${packages}/${path}`, text);
  }
  FS.writeFile(`/lib/python${python.replace(".", "")}.zip`, new Uint8Array(parts.standardLibrary), { canOwn: true });
  mountFiles(module, parts.files, index);
  FS.chdir(home);
  // PYTHONINSPECT keeps the interpreter alive after its main().
  Object.assign(module.ENV, { HOME: home, PYTHONINSPECT: "1", PYTHONDONTWRITEBYTECODE: "1" });
}

/** The interpreter needs a value that stands for an error and for nothing else. Each release has its own names for this. */
function addErrorMarker(imports: Record<string, Imports>): void {
  const marker = Symbol("error");
  const create = () => marker;
  const check = (value: unknown) => value === marker;
  imports.sentinel = { create_sentinel: create, is_sentinel: check };
  Object.assign(imports.env, { Jsv_GetError_import: create, JsvError_Check: check });
}

/** Python itself is started only if a snapshot is to be made. Otherwise the snapshot has all that main() would do. */
export function instantiate(parts: Parts, settings: Settings, scope: Scope, hooks: Hooks): Promise<Emscripten> {
  const config = { jsglobals: globalThis, enableRunUntilComplete: true };
  const api: Partial<API> = { config, runtimeEnv: { IN_BROWSER: true, IN_WORKERD: true } };
  return new Promise((resolve, reject) => {
    // Emscripten makes this object into the module.
    const module = {
      API: api,
      arguments: [],
      noInitialRun: !settings.task.depth,
      preRun: [(made: Emscripten) => prepareFiles(made, parts, settings)],
      onRuntimeInitialized: () => hooks.beforeMain?.(module as unknown as Emscripten),
      instantiateWasm(imports: Record<string, Imports>, done: (...made: object[]) => void) {
        Promise.resolve()
          .then(() => {
            addErrorMarker(imports);
            hooks.beforeInstantiation?.(module as unknown as Emscripten, imports.env);
            done(new WebAssembly.Instance(parts.wasm, imports), parts.wasm);
          })
          .catch(reject);
      },
    };
    parts
      .script(scope)(module)
      .then((made) => {
        compileByGuard(scope);
        resolve(made);
      }, reject);
  });
}
