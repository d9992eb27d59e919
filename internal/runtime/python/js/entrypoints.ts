// The exports that workerd sees for a Python Worker: a JavaScript class for each of its own. See _hearth/entrypoints.py.

import { DurableObject, WorkerEntrypoint, WorkflowEntrypoint } from "cloudflare:workers";
import type { PyFunction, PyProxy } from "./pyodide";
import { noteProgress } from "./schedule";
import { rethrow } from "./tracebacks";

/** The module _hearth.entrypoints. */
export interface Entrypoints {
  load: PyFunction<string>;
  construct: PyFunction<PyProxy>;
  call_new: PyFunction;
  call: PyFunction;
}

interface Export {
  base: "DurableObject" | "WorkerEntrypoint" | "WorkflowEntrypoint";
  methods: string[];
}

type Base = new (ctx: unknown, env: unknown) => { ctx: unknown; env: unknown };
const bases = { DurableObject, WorkerEntrypoint, WorkflowEntrypoint } as unknown as Record<Export["base"], Base>;

type Call = (self: InstanceType<Base>, method: string, args: unknown[]) => Promise<unknown>;

function withMethods(made: Base, name: string, methods: string[], call: Call): Base {
  for (const method of methods) {
    const value = function (this: InstanceType<Base>, ...args: unknown[]) {
      noteProgress();
      return call(this, method, args).catch(rethrow);
    };
    Object.defineProperty(made.prototype, method, { value, writable: true, configurable: true });
  }
  return Object.defineProperty(made, "name", { value: name });
}

/** Imports the main module, unless the snapshot has it. */
export async function loadExports(python: Entrypoints): Promise<Record<string, unknown>> {
  const { construct, call, call_new } = python;

  /** An entrypoint lasts for one call, so JavaScript need not hold Python's object. */
  const entrypoint = (name: string, { base, methods }: Export) =>
    withMethods(class extends bases[base] {}, name, methods, ({ ctx, env }, method, args) =>
      call_new.callPromising(name, ctx, env, method, ...args),
    );

  const objects = new WeakMap<object, Promise<PyProxy>>();
  const durableObject = (name: string, { methods }: Export) => {
    const made = class extends bases.DurableObject {
      // As at Cloudflare, an alarm can be set whether or not the class has a handler, which takes the place of this.
      alarm(): void {
        throw new TypeError(`The class ${name} has no alarm method.`);
      }

      constructor(ctx: unknown, env: unknown) {
        super(ctx, env);
        // As in JavaScript, no event comes before the constructor has run, and one that throws resets the object.
        const construction = () => construct.callPromising(name, ctx, env).catch(rethrow);
        objects.set(this, (ctx as DurableObjectState).blockConcurrencyWhile(construction));
      }
    };
    return withMethods(made, name, methods, async (self, method, args) =>
      call.callPromising(name, await objects.get(self), method, ...args),
    );
  };

  const described: Record<string, Export> = JSON.parse(await python.load.callPromising());
  return Object.fromEntries(
    Object.entries(described).map(([name, found]) => [
      name,
      found.base === "DurableObject" ? durableObject(name, found) : entrypoint(name, found),
    ]),
  );
}
