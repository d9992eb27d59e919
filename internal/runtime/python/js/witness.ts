// Watches the top-level code, in the process that makes a snapshot, for what a snapshot cannot hold.
// Code that does such a thing runs at each start instead, so a Worker cannot tell that it has a snapshot.

import guard from "hearth:python";
import { type Emscripten, type Imports, wrapImport } from "./pyodide";

/** How a JavaScript object is found again: the name of a root, and then of properties. */
export type Path = string[];
export type Roots = Record<string, object>;

export const follow = (roots: Roots, path: Path): unknown => path.reduce(Reflect.get, roots as object);

/** The imports by which Python makes JavaScript do something. */
const actions = ["JsvFunction_CallBound", "JsvFunction_Construct", "JsProxy_SetAttr_js", "JsProxy_DelAttr_js"];

export class Witness {
  /** The first thing that was seen, in words that follow "the top-level code". */
  obstacle?: string;
  readonly #module: Emscripten;
  readonly #roots: () => Roots;
  readonly #paths = new WeakMap<object, Path>();
  #isWatching = false;
  #withheld: string[] = [];
  #fileState = "";

  constructor(module: Emscripten, imports: Imports, roots: () => Roots) {
    this.#module = module;
    this.#roots = roots;
    wrapImport<[object, number], object>(imports, "JsProxy_GetAttr_js", (get, object, key) => {
      const value = get(object, key);
      this.#noteRead(object, module.UTF8ToString(key), value);
      return value;
    });
    for (const name of actions) {
      wrapImport(imports, name, (act, ...args) => {
        this.note("calls JavaScript");
        return act(...args);
      });
    }
  }

  /** The Worker's own code comes next. */
  begin(withheld: string[]): void {
    const { FS } = this.#module;
    this.#isWatching = true;
    this.#withheld = withheld;
    this.#fileState = this.#readFileState();
    // Loading this global reads every binding, although Python may only want to know whether it is in Node.js.
    Reflect.get(globalThis, "process");
    guard.withhold(withheld, (name) => {
      this.note(`reads the binding ${name}`);
      throw new Error(`The binding ${name} is not there while a snapshot is made.`);
    });
    for (const name of ["mknod", "symlink"] as const) {
      const make = FS[name];
      FS[name] = (...args) => {
        const made = make.apply(FS, args);
        this.note("writes a file");
        return made;
      };
    }
  }

  note(obstacle: string | undefined): void {
    if (this.#isWatching) this.obstacle ??= obstacle;
  }

  #noteRead(object: object, name: string, value: object): void {
    const from = this.#pathOf(object);
    // Python spells a reserved word with an underscore, so the name may not be JavaScript's.
    if (!from || Object(value) !== value || !(name in object)) return;
    if (!this.#pathOf(value)) this.#paths.set(value, [...from, name]);
    if (from.at(-1) === "process" && name === "env" && this.#withheld.length > 0) this.note("reads process.env");
  }

  #pathOf(object: object): Path | undefined {
    const root = Object.entries(this.#roots()).find(([, value]) => value === object);
    return root ? [root[0]] : this.#paths.get(object);
  }

  #readFileState(): string {
    const { FS } = this.#module;
    return `${FS.streams.filter(Boolean).length} ${FS.cwd()}`;
  }

  /** Describes the JavaScript objects that Python holds now. That is good only if there is no obstacle afterwards. */
  describeHeld(): object {
    if (this.#readFileState() !== this.#fileState) this.note("keeps a file open, or changes the directory");
    try {
      return this.#module.API.serializeHiwireState((object) => {
        const path = this.#pathOf(object);
        if (!path) throw new Error(Object.prototype.toString.call(object));
        return path;
      });
    } catch (error) {
      this.note(`keeps a JavaScript value (${(error as Error).message})`);
      return {};
    }
  }
}
