// Keeps calls to Durable Objects from failing while the objects move between instances.
//
// While an instance hands over its objects, workerd fails the calls that other instances send it,
// with the same error as for a call that may have run. Such a call cannot be sent again. So the
// node pauses the group's calls for the hand-over (see internal/state/group), and for a while
// around a pause each stub first sends a probe: a call that does nothing, and so can be repeated
// until it arrives. Probes are also on while an instance is lost (see internal/state/lease).
// At all other times, stubs are workerd's own, untouched.

import { interceptMembers, type Members, type Method, NativePromise } from "./natives";

/** How long stubs go on probing after a pause. It is longer than a stopped instance stays. */
const probeFor = 10_000;
/** workerd refuses this method where the object runs, before it looks at the object. So no code sees a probe. */
const probeMethod = "webSocketError";
const maxProbes = 12;

let pausedUntil = 0;
/** Counts the times that a pause began or was renewed. Objects may have moved since it last changed. */
let pauseCount = 0;

const isPaused = (): boolean => Date.now() < pausedUntil;
const isProbing = (): boolean => Date.now() <= pausedUntil + probeFor;

/** Pauses calls for so long from now. With 0 it ends a pause, or only turns probing on. */
export function pauseCalls(milliseconds: number): void {
  pausedUntil = Date.now() + milliseconds;
  if (milliseconds > 0) pauseCount++;
}

/**
 * Waits for the end of any pause, and returns a stub that has just reached its object. A stub
 * whose call first went to the old place is broken afterwards, even if that call arrived. So it
 * takes two probes in a row, each on a new stub.
 */
async function reachObject(newStub: () => Members): Promise<Members> {
  let arrivedInARow = 0;
  for (let probes = 1; ; probes++) {
    // workerd does not let one request resolve another's promise, so the end of a pause must be polled for.
    while (isPaused()) await scheduler.wait(5);
    const stub = newStub();
    try {
      await (stub[probeMethod] as Method)();
    } catch (error) {
      const isLost = (error as Members).retryable;
      // The object's own failure, such as a constructor that throws, is for the real call to meet.
      if (!isLost && !(error instanceof TypeError)) return newStub();
      arrivedInARow = isLost ? 0 : arrivedInARow + 1;
      if (isLost) await scheduler.wait(probes * 10);
    }
    if (isPaused()) arrivedInARow = 0;
    if (arrivedInARow === 2 || probes === maxProbes) return stub;
  }
}

/** An RPC property or promise, with the stub that it belongs to. It is boxed, since awaiting it would send it. */
interface Boxed {
  value: unknown;
  owner?: unknown;
}

/**
 * Stands in for an RPC property or promise that does not exist yet. Whatever is done to it, such
 * as `stub.counter.add(1)`, is done to the real one once that is there.
 */
function deferredMember(real: Promise<Boxed>): unknown {
  // A failure is for whoever awaits the result. It must not count as unhandled meanwhile.
  real.catch(() => {});
  const call = (args: unknown[]) =>
    deferredMember(real.then(({ value, owner }) => ({ value: Reflect.apply(value as Method, owner, args) })));
  const property = (name: string) =>
    deferredMember(real.then(({ value }) => ({ value: (value as Members)[name], owner: value })));
  const dispose = () => real.then(({ value }) => (value as Disposable)[Symbol.dispose]?.());
  const result = () => real.then(({ value }) => value);

  return new Proxy(() => {}, {
    apply: (_target, _owner, args) => call(args),
    get(_, name) {
      if (name === Symbol.dispose) return dispose;
      if (typeof name === "symbol") return undefined;
      if (name === "then" || name === "catch" || name === "finally") {
        return (...args: unknown[]) => Reflect.apply(NativePromise.prototype[name], result(), args);
      }
      return property(name);
    },
  });
}

/** Sends a stub's calls by a second stub, which it replaces with one that has reached the object. */
class Prober {
  readonly #newStub: () => Members;
  #reached?: Promise<void>;
  #pauseCount = pauseCount;
  #stub: Members;

  constructor(newStub: () => Members) {
    this.#newStub = newStub;
    this.#stub = newStub();
  }

  /** Resolves when a call may be sent. Each wait follows the one before, so that calls keep their order. */
  #ready(): Promise<void> {
    if (!this.#reached || isPaused() || this.#pauseCount !== pauseCount) {
      this.#pauseCount = pauseCount;
      this.#reached = (this.#reached ?? NativePromise.resolve()).then(async () => {
        this.#stub = await reachObject(this.#newStub);
      });
    }
    return this.#reached;
  }

  fetch(args: unknown[]): Promise<unknown> {
    return this.#ready().then(() => (this.#stub.fetch as Method)(...args));
  }

  /** Before the compatibility flag "rpc", a stub has no members but its own. */
  hasRemote(name: string): boolean {
    return Boolean(this.#stub[name]);
  }

  remote(name: string): unknown {
    return deferredMember(this.#ready().then(() => ({ value: this.#stub[name], owner: this.#stub })));
  }

  /** A member that sends nothing to the object. */
  local(name: string | symbol): unknown {
    const member = this.#stub[name];
    return typeof member === "function" && name !== "constructor" ? member.bind(this.#stub) : member;
  }
}

/** Returns a new stub, which probes before it calls if objects may be on the move. */
export function pausable(newStub: () => Members): Members {
  if (!isProbing()) return newStub();
  const prober = new Prober(newStub);
  return interceptMembers(newStub(), (prototype, name) => {
    if (name === "fetch") return (...args: unknown[]) => prober.fetch(args);
    if (typeof name === "symbol" || name === "then" || name in prototype) return prober.local(name);
    return prober.hasRemote(name) ? prober.remote(name) : undefined;
  });
}
