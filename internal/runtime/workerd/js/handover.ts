// While an instance hands over its Durable Objects, workerd fails calls that other
// instances send it, with the same error as for a call that may have run. So the
// node has those instances hold their calls meanwhile. For a while after, a stub
// first makes a call that does nothing, to find where its object went. The same
// goes while an instance is lost; see internal/state/lease.

import { type Members, type Method, NativePromise } from "./natives";

/** Longer than a stopped instance stays. */
const staleFor = 10_000;
const probe = "hearthProbe";

let heldUntil = 0;

export function holdCalls(milliseconds: number): void {
  heldUntil = Date.now() + milliseconds;
}

export function answerProbes(objectClass: { prototype: object }): void {
  Object.defineProperty(objectClass.prototype, probe, { value() {}, configurable: true });
}

/**
 * Returns a stub that has just reached its object. One whose call first went to
 * the old place is broken afterwards, even if that call arrived, so it takes two.
 */
async function findObject(fresh: () => Members): Promise<Members> {
  for (let tries = 1, arrived = 0; ; tries++) {
    while (Date.now() < heldUntil) await scheduler.wait(5);
    const stub = fresh();
    try {
      await (stub[probe] as Method)();
      arrived++;
    } catch (error) {
      if (!(error as Members).retryable) return fresh();
      arrived = 0;
      await scheduler.wait(tries * 10);
    }
    if (Date.now() < heldUntil) arrived = 0;
    if (arrived === 2 || tries === 12) return stub;
  }
}

/** Stands for an RPC property or promise that is not there yet. It is boxed, since awaiting it would send it. */
function later(box: Promise<{ value: unknown; self?: unknown }>): unknown {
  box.catch(() => {});
  return new Proxy(() => {}, {
    apply: (_target, _self, args) =>
      later(box.then(({ value, self }) => ({ value: Reflect.apply(value as Method, self, args) }))),
    get(_, name) {
      if (name === Symbol.dispose) return () => box.then(({ value }) => (value as Disposable)[Symbol.dispose]?.());
      if (typeof name === "symbol") return undefined;
      if (name !== "then" && name !== "catch" && name !== "finally") {
        return later(box.then(({ value }) => ({ value: (value as Members)[name], self: value })));
      }
      return (...args: unknown[]) =>
        Reflect.apply(
          NativePromise.prototype[name],
          box.then(({ value }) => value),
          args,
        );
    },
  });
}

/** The stub that is returned stays a real one, so that it can be passed on. Its calls go by its twin. */
function patient(shown: object, fresh: () => Members): object {
  let twin = fresh();
  let ready: Promise<void> | undefined;
  const found = () => {
    if (!ready || Date.now() < heldUntil) {
      ready = (ready ?? NativePromise.resolve()).then(async () => {
        twin = await findObject(fresh);
      });
    }
    return ready;
  };
  const members = new Proxy(Object.create(Object.getPrototypeOf(shown)), {
    get(prototype, name) {
      if (name === "fetch") return (...args: unknown[]) => found().then(() => (twin.fetch as Method)(...args));
      if (typeof name === "symbol" || name === "then" || name in prototype || !twin[name]) {
        const member = twin[name];
        return typeof member === "function" && name !== "constructor" ? member.bind(twin) : member;
      }
      return later(found().then(() => ({ value: twin[name], self: twin })));
    },
  });
  return Object.setPrototypeOf(shown, members);
}

export function holdDuringHandOvers(namespace: object): void {
  const prototype = Object.getPrototypeOf(namespace) as Record<string, Method>;
  for (const name of ["get", "getByName"]) {
    const native = prototype[name];
    prototype[name] = function (this: object, ...args: unknown[]) {
      const stub = native.apply(this, args) as object;
      return Date.now() > heldUntil + staleFor ? stub : patient(stub, () => native.apply(this, args) as Members);
    };
  }
}
