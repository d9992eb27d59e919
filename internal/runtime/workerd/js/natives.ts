// Globals as they were before the Worker's code ran, which may replace them.
// That code can still reach everything here, so the node trusts none of it.

export const NativePromise = Promise;
export const NativeRequest = Request;
export const NativeResponse = Response;
export const { parse, stringify } = JSON;
export const print = console.log.bind(console);

export const toHeader = (value: unknown): string => encodeURIComponent(stringify(value));
export const fromHeader = <T>(text: string): T => parse(decodeURIComponent(text));

export type Method = (...args: unknown[]) => unknown;
export type Members = Record<string | symbol, unknown>;
