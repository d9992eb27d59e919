// Shared libraries, such as a package's C extension, across a snapshot.
//
// A library's data is in the interpreter's memory, but its code is in the table of functions. So a
// start loads the same libraries in the same order, which gives each the same part of the table.

import { type Emscripten, type Imports, wrapImport } from "./pyodide";
import type { Scope } from "./scope";

export interface Libraries {
  /** The calls of dlopen() that succeeded. */
  opened: { name: string; global: boolean; handle: number }[];
  /** The address of each library's data. A call may load several, or none. */
  addresses: number[];
  tableLength: number;
}

export class LibraryRecorder {
  readonly #module: Emscripten;
  readonly #record: Libraries = { opened: [], addresses: [], tableLength: 0 };
  #isRepeatable = true;

  constructor(module: Emscripten, imports: Imports) {
    this.#module = module;
    wrapImport<[number], number>(imports, "_dlopen_js", (open, handle) => {
      this.#isRepeatable &&= this.#tableIsAsRecorded();
      const loadedBefore = this.#record.addresses.length;
      const succeeded = open(handle);
      if (succeeded) {
        const { name, global } = module.LDSO.loadedLibsByHandle[handle >>> 0];
        this.#record.opened.push({ name, global, handle: handle >>> 0 });
        this.#record.tableLength = module.wasmTable.length;
      } else {
        this.#isRepeatable &&= this.#record.addresses.length === loadedBefore;
      }
      return succeeded;
    });
  }

  /** The table is now as every start finds it. */
  begin(): void {
    this.#record.tableLength = this.#module.wasmTable.length;
    this.#module.wrapGetMemory((native) => (size) => {
      const address = native(size);
      this.#record.addresses.push(address);
      return address;
    });
  }

  #tableIsAsRecorded = (): boolean => this.#module.wasmTable.length === this.#record.tableLength;

  /** Gives undefined if the table has functions that no library brought, such as a callback of ctypes. */
  read(): Libraries | undefined {
    return this.#isRepeatable && this.#tableIsAsRecorded() ? structuredClone(this.#record) : undefined;
  }
}

/** The snapshot has what these functions would do. */
function WithoutConstructors(module: WebAssembly.Module, imports: WebAssembly.Imports): object {
  const { __wasm_apply_data_relocs, __wasm_call_ctors, ...exports } = new WebAssembly.Instance(module, imports).exports;
  return { exports };
}

/** Loads the libraries again, into memory that has been restored. */
export function reloadLibraries(module: Emscripten, scope: Scope, { opened, addresses, tableLength }: Libraries): void {
  // Loading a library writes its first values over its data.
  const overwritten = new Map<number, Uint8Array>();
  module.wrapGetMemory((native) => (size) => {
    const address = addresses.shift();
    if (address === undefined) return native(size);
    overwritten.set(address, module.HEAPU8.slice(address, address + size));
    return address;
  });
  Object.defineProperty(scope.WebAssembly, "Instance", { value: WithoutConstructors, configurable: true });
  for (const { name, global, handle } of opened) {
    module.loadDynamicLibrary(name, { global, nodelete: true }, global ? null : {});
    module.LDSO.loadedLibsByHandle[handle] = module.LDSO.loadedLibsByName[name];
  }
  Reflect.deleteProperty(scope.WebAssembly, "Instance");
  for (const [address, data] of overwritten) module.HEAPU8.set(data, address);
  overwritten.clear();
  if (addresses.length > 0 || module.wasmTable.length !== tableLength) {
    throw new Error(
      'A shared library did not load as it had. Add the compatibility flag "disable_python_dedicated_snapshot".',
    );
  }
}
