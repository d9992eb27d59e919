// The globals that Pyodide's script sees in place of workerd's. With these it takes itself to be in a Web Worker.

import guard from "hearth:python";

export interface Scope {
  WebAssembly: typeof WebAssembly;
}

/** onRandom is told whenever the interpreter takes random bytes. */
export function newScope(onRandom: () => void): Scope {
  const replaced: Record<string | symbol, unknown> = {
    // With nodejs_compat it would take itself to be in Node.js.
    process: undefined,
    // A channel belongs to one request.
    MessageChannel: undefined,
    self: { location: { href: "file:///" } },
    importScripts() {},
    addEventListener() {},
    crypto: {
      getRandomValues(view: Uint8Array): Uint8Array {
        onRandom();
        view.set(guard.randomBytes(view.length));
        return view;
      },
    },
    WebAssembly: Object.create(WebAssembly),
  };
  const global = new Proxy(replaced, {
    get: (_, name) => Reflect.get(Object.hasOwn(replaced, name) ? replaced : globalThis, name),
  });
  return { ...replaced, globalThis: global } as unknown as Scope;
}

/** Pyodide compiles its own helpers as it starts, which any top-level code may do. Libraries may come at any time. */
export function compileByGuard(scope: Scope): void {
  const value = new Proxy(WebAssembly.Module, { construct: (_, [bytes]) => guard.compile(bytes) });
  Object.defineProperty(scope.WebAssembly, "Module", { value });
}
