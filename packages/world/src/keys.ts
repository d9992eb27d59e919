// Everything secret comes from the World's one key.

const text = new TextEncoder();

export async function derive(key: Uint8Array, purpose: string): Promise<Uint8Array<ArrayBuffer>> {
  const source = await crypto.subtle.importKey("raw", key.slice(), "HKDF", false, ["deriveBits"]);
  const how = { name: "HKDF", hash: "SHA-256", salt: new Uint8Array(), info: text.encode(purpose) };
  return new Uint8Array(await crypto.subtle.deriveBits(how, source, 256));
}

export async function signingKey(key: Uint8Array) {
  const how = { name: "HMAC", hash: "SHA-256" };
  return crypto.subtle.importKey("raw", await derive(key, "deliveries"), how, false, ["sign", "verify"]);
}

export type SigningKey = Awaited<ReturnType<typeof signingKey>>;

export async function sign(key: SigningKey, body: string): Promise<string> {
  return Buffer.from(await crypto.subtle.sign("HMAC", key, text.encode(body))).toString("base64");
}

export function verify(key: SigningKey, body: string, signature: string): Promise<boolean> {
  return crypto.subtle.verify("HMAC", key, Buffer.from(signature, "base64"), text.encode(body));
}
