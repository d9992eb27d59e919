// Which failures are worth another try.

import { type Call, decode, reason } from "../protocol.ts";

/**
 * A failure that will not pass by itself, such as a bad setting or a malformed call. It is a
 * RangeError, because only JavaScript's own classes of error survive a call between objects.
 */
export const permanent = (message: string) => new RangeError(message);

export const isPermanent = (error: unknown) => error instanceof RangeError;

/** Whether a call was shed before it ran. The runtime marks such errors. */
export const isOverloaded = (error: unknown) => error instanceof Error && "overloaded" in error && !!error.overloaded;

/**
 * Whether a response says that its request was shed before it ran, and may be sent again at once.
 * A server that asks for a longer wait gets the queue's back-off instead.
 */
export const wasShed = ({ status, headers }: Response) => status === 503 && headers.get("Retry-After") === "1";

export function decodeCall<T = Call>(body: Uint8Array): T {
  try {
    return decode<T>(body);
  } catch (error) {
    throw permanent(`The body is not MessagePack: ${reason(error)}`);
  }
}
