// Starts a Python Worker from its snapshot, or makes that.

import { connect } from "cloudflare:sockets";
import guard from "hearth:python";
import { type Entrypoints, loadExports } from "./entrypoints";
import { type JavaScriptModules, newModules } from "./helper";
import { type Hooks, instantiate } from "./interpreter";
import { LibraryRecorder, reloadLibraries } from "./libraries";
import { type Parts, release, type Settings } from "./parts";
import type { Emscripten, PyFunction, Pyodide } from "./pyodide";
import { takeOverScheduling } from "./schedule";
import { newScope, type Scope } from "./scope";
import { encode, type Outside, restoreMemory } from "./snapshot";
import { rethrow } from "./tracebacks";
import { follow, type Path, type Roots, Witness } from "./witness";

/** The module _hearth.startup. */
interface Startup {
  prepare: PyFunction;
  import_next: PyFunction<boolean>;
  find_obstacle: PyFunction<string | undefined>;
  resume: PyFunction;
}

/** One interpreter, and what is around it. */
class Python {
  readonly #parts: Parts;
  readonly #settings: Settings;
  readonly #modules: JavaScriptModules;
  readonly #scope: Scope;
  #module!: Emscripten;

  constructor(parts: Parts, settings: Settings) {
    this.#parts = parts;
    this.#settings = settings;
    this.#modules = newModules(() => this.#module.API, parts, settings);
    this.#scope = newScope(() => this.#modules._hearth_js.draws++);
  }

  #roots = (): Roots => ({ ...this.#modules, js: globalThis, pyodide_js: this.#module.API.public_api });

  async #instantiate(hooks: Hooks = {}): Promise<Emscripten> {
    this.#module = await instantiate(this.#parts, this.#settings, this.#scope, hooks);
    return this.#module;
  }

  /** Connects Python with JavaScript. held is from the snapshot, if there is one. */
  async #bootstrap(held?: object): Promise<Pyodide> {
    const { API } = this.#module;
    const pyodide = API.finalizeBootstrap(held, (path: Path) => follow(this.#roots(), path));
    takeOverScheduling(this.#module);
    API.initializeStreams(() => null);
    await API.initializeNodeSockFS?.(connect);
    return pyodide;
  }

  async start(): Promise<object> {
    const module = await this.#instantiate();
    const { held, libraries } = restoreMemory(module, this.#parts.snapshot);
    release(this.#parts.snapshot);
    reloadLibraries(module, this.#scope, libraries);
    const pyodide = await this.#bootstrap(held);
    pyodide.pyimport<Startup>("_hearth.startup").resume();
    const exports = await loadExports(pyodide.pyimport<Entrypoints>("_hearth.entrypoints"));
    module.API.on_fatal = (error) => guard.abort(`The Python interpreter has failed: ${error}`);
    return exports;
  }

  /** Returns a Worker that answers with the snapshot, or with why there is none at this depth. See python.go in package launcher. */
  async makeSnapshot(): Promise<object> {
    const { task, main, flags } = this.#settings;
    let witness!: Witness;
    let recorder!: LibraryRecorder;
    let initial!: Uint8Array;
    const module = await this.#instantiate({
      beforeInstantiation: (made, imports) => {
        witness = new Witness(made, imports, this.#roots);
        recorder = new LibraryRecorder(made, imports);
      },
      beforeMain(made) {
        initial = made.HEAPU8.slice();
        recorder.begin();
      },
    });
    const pyodide = await this.#bootstrap();
    for (const [name, value] of Object.entries(this.#modules)) pyodide.registerJsModule(name, value);
    const startup = pyodide.pyimport<Startup>("_hearth.startup");
    startup.prepare(JSON.stringify({ main, flags, is_whole: task.depth === "whole" }));
    witness.begin(task.withheld ?? []);

    let saved: { memory: Uint8Array; outside: Outside } | undefined;
    const save = () => {
      witness.note(startup.find_obstacle());
      const held = witness.describeHeld();
      const libraries = recorder.read();
      if (!libraries) witness.note("makes a function pointer");
      if (witness.obstacle || !libraries) return;
      if (saved) release(saved.memory.buffer as ArrayBuffer);
      saved = { memory: module.HEAPU8.slice(), outside: { held, libraries } };
    };
    if (task.depth === "imports") save();
    try {
      while (!witness.obstacle && (await startup.import_next.callPromising())) save();
    } catch (error) {
      // The code may have failed for lack of a binding. If it fails for another reason, it does so again at a start.
      if (!witness.obstacle && task.depth === "whole") throw error;
    }
    const snapshot = saved && encode(saved.memory, initial, saved.outside);
    const fetch = () => (snapshot ? new Response(snapshot) : new Response(witness.obstacle, { status: 409 }));
    return { default: { fetch } };
  }
}

/** Returns the Worker's exports. */
export function run(parts: Parts): Promise<object> {
  const settings: Settings = JSON.parse(new TextDecoder().decode(parts.settings));
  release(parts.settings);
  const python = new Python(parts, settings);
  return (settings.task.depth ? python.makeSnapshot() : python.start()).catch(rethrow);
}
