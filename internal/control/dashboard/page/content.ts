// A tenant's value, and what can be told from its bytes.

import { send } from "./api";

export interface Content {
  /** What its storage calls it, such as "blob" or "v8". KV and R2 have no such name. */
  kind?: string;
  /** All of it, or its beginning. */
  bytes: Uint8Array<ArrayBuffer>;
  /** That of the whole. It is absent if only the beginning has been read, and the node has not said. */
  size?: number;
}

export const isWhole = ({ bytes, size }: Content): boolean => bytes.length === size;

export function fromBase64(kind: string, text: string, size?: number): Content {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  return { kind, bytes, size: size ?? bytes.length };
}

export function fromJSON(text: string): Content {
  const bytes = new TextEncoder().encode(text);
  return { kind: "json", bytes, size: bytes.length };
}

/** An object may have gigabytes, so no more than about this is read for a preview. */
const maxRead = 4 * 2 ** 20;

export async function readBeginning(url: string, signal: AbortSignal): Promise<Content> {
  const response = await send(url, { signal });
  const reader = (response.body as ReadableStream<Uint8Array<ArrayBuffer>>).getReader();
  const chunks: Uint8Array<ArrayBuffer>[] = [];
  let length = 0;
  let isAtEnd = false;
  while (!isAtEnd && length <= maxRead) {
    const { value, done } = await reader.read();
    isAtEnd = done;
    if (value) chunks.push(value);
    length += value?.length ?? 0;
  }
  await reader.cancel();
  const bytes = new Uint8Array(await new Blob(chunks).arrayBuffer());
  return { bytes, size: isAtEnd ? length : Number(response.headers.get("Hearth-Size")) || undefined };
}

/** Returns the first bytes as text, unless they are not UTF-8, or have a control character that would not show. */
export function textOf(content: Content, length: number): string | undefined {
  const isCut = length < content.bytes.length || !isWhole(content);
  const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
  try {
    const text = decoder.decode(content.bytes.subarray(0, length), { stream: isCut });
    return /(?![\t\n\r])\p{Cc}/u.test(text) ? undefined : text;
  } catch {
    return undefined;
  }
}

export const hexOf = ({ bytes }: Content, length: number): string =>
  Array.from(bytes.subarray(0, length), (byte) => byte.toString(16).padStart(2, "0")).join(" ");

/** How each format's bytes begin. SVG is left out, as it is text, and can hold a script. */
const signatures = {
  png: /^89 50 4e 47/,
  jpeg: /^ff d8 ff/,
  gif: /^47 49 46 38 3[79] 61/,
  webp: /^52 49 46 46 .{12}57 45 42 50/,
};

export const imageFormatOf = (content: Content): string | undefined =>
  Object.entries(signatures).find(([, signature]) => signature.test(hexOf(content, 12)))?.[0];

export const base64Of = ({ bytes }: Content): string =>
  btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
