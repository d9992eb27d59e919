// The options of a rate limit's limit(). The node does the counting. The errors begin with Cloudflare's words.

const known = new Set(["key", "limit", "period", "delta"]);
const maxKey = 16384;
const maxDelta = 2 ** 32 - 1;

/** Returns what the node is sent, or throws. */
export function checkedOptions(options: unknown): object {
  if (typeof options !== "object" || options === null) throw new Error("invalid rate limit options");
  const { key = "", limit, period, delta = 1 } = options as Record<string, unknown>;
  const unknown = Object.keys(options).filter((name) => !known.has(name));
  if (unknown.length > 0) throw new Error(`bad rate limit options: [${unknown}]`);
  if (typeof key !== "string") throw new Error(`invalid key: ${String(key)}`);
  if (key.length > maxKey) throw new Error(`invalid key: it has ${key.length} characters; the limit is ${maxKey}`);
  for (const [name, value] of Object.entries({ limit, period })) {
    if (value !== undefined && !Number.isFinite(value)) throw new Error(`${name} must be a number: ${String(value)}`);
  }
  if (period !== undefined && period !== 10 && period !== 60) throw new Error(`unsupported period: ${period}`);
  const weight = Math.trunc(Number(delta));
  if (weight === 0) throw new RangeError("delta must be non-zero");
  if (!(weight > 0 && weight <= maxDelta)) throw new TypeError(`delta must be a number from 1 to ${maxDelta}`);
  return { key, limit, period, delta: weight };
}
