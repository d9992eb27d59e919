// cloudflare:email ships in workerd, but takes its class from a module that the platform must supply.

class EmailMessage {
  readonly from: string;
  readonly to: string;
  /** Not at Cloudflare, where only the runtime reads it. Here a Worker that supplies send_email does. */
  readonly raw: ReadableStream | string;

  constructor(from: string, to: string, raw: ReadableStream | string) {
    this.from = from;
    this.to = to;
    this.raw = raw;
    // RPC carries plain objects, but no instances of a class.
    Object.setPrototypeOf(this, Object.prototype);
  }

  static [Symbol.hasInstance](value: unknown): boolean {
    return typeof value === "object" && value !== null && "from" in value && "to" in value && "raw" in value;
  }
}

export default { EmailMessage };
