// A grant stands for a stub that is on its way to another process.
//
// workerd's own form of a stub is good only in the process that made it. A grant says where the
// stub leads, sealed with its Worker's key. So whoever holds the grant can neither read nor change
// that. The Worker's other processes open it, and so does a node (see internal/bindings/grants.go).

import engine from "node-internal:crypto";
import { parse, stringify } from "./natives";

/** What is called. The fields are those of the type of this name in internal/bindings. */
export interface Destination {
  binding?: string;
  /** A Durable Object's ID, and its name if it has one. */
  object?: string;
  name?: string;
  /** One of ctx.exports. */
  exported?: string;
  props?: unknown;
  grant?: Grant;
  [more: string]: unknown;
}

export interface Grant {
  /** The Worker that made it. */
  issuer: string;
  /** In hex: the nonce, the destination under AES-GCM, and the tag. */
  sealed: string;
  /** Set if it leads to a Durable Object, whose calls keep their order. */
  isObject: boolean;
}

const cipher = "aes-256-gcm";
const [sealing, opening] = [0, 1];
const nonceSize = 12;
const tagSize = 16;

const toHex = (bytes: ArrayBuffer | Uint8Array): string => new Uint8Array(bytes).toHex();

export class Issuer {
  readonly #worker: string;
  readonly #key: string;

  constructor(worker: string, key: string) {
    this.#worker = worker;
    this.#key = key;
  }

  #begin(mode: number, nonce: Uint8Array) {
    return engine.newHandle(mode, cipher, engine.createSecretKey(Uint8Array.fromHex(this.#key)), nonce, tagSize);
  }

  seal(destination: Destination): Grant {
    if (destination.grant) return destination.grant;
    const nonce = crypto.getRandomValues(new Uint8Array(nonceSize));
    const box = this.#begin(sealing, nonce);
    const parts = [nonce, box.update(new TextEncoder().encode(stringify(destination))), box.final(), box.getAuthTag()];
    return { issuer: this.#worker, sealed: parts.map(toHex).join(""), isObject: destination.object !== undefined };
  }

  /** Another Worker's grant is a destination as it is. A forged one throws. */
  open(grant: Grant): Destination {
    if (grant.issuer !== this.#worker) return { grant };
    const bytes = Uint8Array.fromHex(grant.sealed);
    const box = this.#begin(opening, bytes.subarray(0, nonceSize));
    box.setAuthTag(bytes.subarray(-tagSize));
    const text = box.update(bytes.subarray(nonceSize, -tagSize));
    box.final();
    return parse(new TextDecoder().decode(text));
  }
}
