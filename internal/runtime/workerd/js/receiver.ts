// Finds a handler or an RPC method among a Worker's exports, by workerd's rules.

import entrypoints from "cloudflare-internal:workers";
import { isStub } from "./carry";
import type { Members, Method } from "./natives";

const reserved = new Set([
  ...["fetch", "connect", "alarm", "dup", "constructor"],
  ...["webSocketMessage", "webSocketClose", "webSocketError"],
]);

/** An entrypoint, made ready for one invocation. */
export class Receiver {
  readonly #self: Members;
  /** What a function of a plain object gets after its one argument. */
  readonly #extra: unknown[];

  constructor(main: Members, name: string, env: object, ctx: ExecutionContext) {
    const entry = Object.hasOwn(main, name) ? main[name] : undefined;
    if (typeof entry === "function" && entry.prototype instanceof entrypoints.WorkerEntrypoint) {
      this.#self = Reflect.construct(entry, [ctx, env]);
      this.#extra = [];
    } else if (typeof entry === "object" && entry !== null) {
      this.#self = entry as Members;
      this.#extra = [env, ctx];
    } else {
      throw new TypeError(`The Worker does not export an entrypoint named "${name}".`);
    }
  }

  handle(event: string, argument: unknown): unknown {
    const handler = this.#self[event];
    if (typeof handler !== "function") throw new Error(`Handler does not export a ${event}() function.`);
    return handler.call(this.#self, argument, ...this.#extra);
  }

  /** Calls the method at the path, or with no args reads the property. */
  call(path: string[], args?: unknown[]): unknown {
    const plain = this.#extra.length > 0;
    if (!args || !plain || path.length > 1) return follow(this.#self, plain, path, args);
    if (args.length !== 1) {
      throw new TypeError(
        `Attempted to call RPC function "${path[0]}" with the wrong number of arguments. A function of a plain object takes one; for more, extend WorkerEntrypoint.`,
      );
    }
    return follow(this.#self, plain, path, [...args, ...this.#extra]);
  }
}

const isPlain = (value: object): boolean => Object.getPrototypeOf(value) === Object.prototype;

/** A plain object or a function shows its own members, and an instance those of its class. */
export function follow(root: object, own: boolean, path: string[], args?: unknown[]): unknown {
  if (reserved.has(path[0])) throw new TypeError(`'${path[0]}' is a reserved method and cannot be called over RPC.`);
  let self: unknown;
  let value: unknown = root;
  for (const [step, name] of path.entries()) {
    const missing = () => new TypeError(`The RPC receiver does not implement the method "${name}".`);
    if (Object(value) !== value) throw missing();
    const at = value as Members;
    if (step > 0) {
      const instance = at instanceof entrypoints.RpcTarget || isStub(at);
      own = !instance;
      if (!instance && !isPlain(at) && typeof at !== "function") throw missing();
    }
    if (Object.hasOwn(at, name) !== own) throw missing();
    self = at;
    value = at[name];
    if (!own && (name === "constructor" || value === (Object.prototype as Members)[name] || name === "__proto__")) {
      throw missing();
    }
  }
  if (!args) return typeof value === "function" && !isStub(value) ? (value as Method).bind(self) : value;
  if (typeof value !== "function") throw new TypeError(`"${path.join(".")}" is not a function.`);
  return Reflect.apply(value, self, args);
}
