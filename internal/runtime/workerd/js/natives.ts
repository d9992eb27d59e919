// Globals as they were before the Worker's code ran, which may replace them.
// That code can still reach everything here, so the node trusts none of it.

export const NativePromise = Promise;
export const NativeRequest = Request;
export const NativeResponse = Response;
export const { parse, stringify } = JSON;
export const print = console.log.bind(console);
export const repeatDot = String.prototype.repeat.bind(".");

export const toHeader = (value: unknown): string => encodeURIComponent(stringify(value));
export const fromHeader = <T>(text: string): T => parse(decodeURIComponent(text));

export type Method = (...args: unknown[]) => unknown;
export type Members = Record<string | symbol, unknown>;

/**
 * Puts code around one of workerd's own methods. The result is a Proxy in the method's own place,
 * so that its name, its length and its descriptor stay, and it still prints as native code.
 */
export function wrapMethod(
  object: object,
  name: string,
  apply: (native: Method, self: unknown, args: unknown[]) => unknown,
): void {
  const holder = holderOf(object, name);
  Object.defineProperty(holder, name, { value: new Proxy(holder[name] as Method, { apply }) });
}

/** Returns the object, or the prototype of it, that has a member as its own. */
export const holderOf = (object: object, name: string): Members =>
  Object.hasOwn(object, name) ? (object as Members) : holderOf(Object.getPrototypeOf(object), name);

/**
 * Decides what reading a stub's members gives. Only the stub's prototype is replaced, so that
 * workerd still takes it as a stub, and it is still an instance of its class.
 */
export function interceptMembers<T extends object>(
  stub: T,
  get: (prototype: Members, name: string | symbol) => unknown,
): T {
  const has = (prototype: Members, name: string | symbol) => get(prototype, name) !== undefined;
  return Object.setPrototypeOf(stub, new Proxy(Object.create(Object.getPrototypeOf(stub)), { get, has }));
}

export function withHeader(response: Response, name: string, value: string): Response {
  const copy = new NativeResponse(response.body, response);
  copy.headers.set(name, value);
  return copy;
}
