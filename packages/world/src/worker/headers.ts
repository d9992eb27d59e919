// A message's headers, which the runner sends with it. They are kept in its body: the app's own
// message is a map, so a pair of the headers and that cannot be mistaken for one.

import { decode, encode, limits, type Message, type Payload, reason } from "../protocol.ts";
import { Refusal } from "./run.ts";

/** How MessagePack begins an array of two. */
const pairMark = 0x92;

/** Those that describe the request itself, and not the message. */
const reserved = /^(host|connection|upgrade|expect|te|transfer-encoding|content-.*)$/;

export function withHeaders(body: Payload, given?: Record<string, string>): Payload {
  if (!given || Object.keys(given).length === 0) return body;
  let headers: [string, string][];
  try {
    headers = [...new Headers(given)].filter(([name]) => !reserved.test(name));
  } catch (error) {
    throw new Refusal("invalid", `A message's headers must be valid in HTTP: ${reason(error)}`);
  }
  if (headers.flat().join("").length > limits.headerBytes) {
    throw new Refusal("invalid", `A message's headers can have at most ${limits.headerBytes} bytes`);
  }
  return encode([Object.fromEntries(headers), body]);
}

export function openBody({ body }: Message): [headers: Record<string, string>, body: Payload] {
  return typeof body !== "string" && body[0] === pairMark ? decode(body) : [{}, body];
}
