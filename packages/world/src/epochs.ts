// Which object has what. Pure: there is no directory to ask.

export interface Epoch {
  /** In milliseconds since 1970. */
  from: number;
  store: number;
  queue: number;
  index: number;
}

export const defaultEpochs: Epoch[] = [{ from: 0, store: 128, queue: 256, index: 16 }];

/** How far a new run's id may be ahead of the World's clock. */
export const maxSkewMs = 15_000;
/** So no run is in a new epoch's time before every instance knows of it. */
export const noticeMs = maxSkewMs + 5000;

const maxEpochs = 64;
const maxShards = { store: 4096, queue: 4096, index: 64 };
/** A token has one owner across all epochs, so this can never change. */
const registries = 64;

export function parseEpochs(setting: unknown): Epoch[] {
  // The World takes a RangeError for a failure that no retry can mend. See worker/errors.ts.
  const bad = (why: string) => new RangeError(`SHARD_EPOCHS ${why}. The default is ${JSON.stringify(defaultEpochs)}`);
  let list = setting;
  if (typeof setting === "string") {
    try {
      list = setting.trim() === "" ? undefined : JSON.parse(setting.trim());
    } catch {
      throw bad("is not JSON");
    }
  }
  if (list === undefined) return defaultEpochs;
  if (!Array.isArray(list) || list.length === 0 || list.length > maxEpochs) {
    throw bad(`must be a list of 1 to ${maxEpochs} epochs`);
  }
  return list.map((given, i, all) => {
    const { from, store, queue, index, ...rest } = given ?? {};
    const epoch: Epoch = { from, store, queue, index };
    for (const [name, most] of Object.entries(maxShards)) {
      const count = epoch[name as keyof Epoch];
      if (!Number.isInteger(count) || count < 1 || count > most)
        throw bad(`needs "${name}" of 1 to ${most} in epoch ${i}`);
    }
    if (Object.keys(rest).length > 0) throw bad(`has the unknown field ${JSON.stringify(Object.keys(rest)[0])}`);
    if (i === 0 && from !== 0) throw bad('must begin with "from": 0');
    if (i > 0 && !(Number.isSafeInteger(from) && from > all[i - 1].from)) {
      throw bad(`needs a "from" in epoch ${i} that is after the one before, in milliseconds since 1970`);
    }
    return epoch;
  });
}

/** Says why the list cannot follow the one in force, if so. */
export function refuseChange(current: Epoch[], next: Epoch[], now: number): string | undefined {
  for (const [i, epoch] of current.entries()) {
    if (JSON.stringify(epoch) === JSON.stringify(next[i])) continue;
    const what = next[i] ? "edits" : "removes";
    return `SHARD_EPOCHS ${what} epoch ${i}, whose runs would be lost. Keep ${JSON.stringify(current)} and append to it`;
  }
  const added = next[current.length];
  if (current.length > 0 && added && added.from < now + noticeMs) {
    return `SHARD_EPOCHS adds an epoch that starts in the past or within ${noticeMs / 1000} s, which would move runs that exist. Use a later "from", such as ${now + 600_000}`;
  }
  return undefined;
}

export function fnv1a(text: string): number {
  let hash = 0x811c9dc5;
  for (const byte of new TextEncoder().encode(text)) hash = Math.imul(hash ^ byte, 0x01000193);
  return hash >>> 0;
}

export const base32 = "0123456789ABCDEFGHJKMNPQRSTVWXYZ";

/** The time in a run's id. The SDK's health checks use ids that have none. */
export function timeOf(runId: string): number | undefined {
  if (!/^wrun_[0-7][0-9A-HJKMNP-TV-Z]{25}$/.test(runId)) return undefined;
  return [...runId.slice(5, 15)].reduce((time, digit) => time * 32 + base32.indexOf(digit), 0);
}

export type Kind = "store" | "queue" | "index";

/** Names objects. A name is stored, in effect: it must never change. */
export class Layout {
  readonly epochs: Epoch[];

  constructor(epochs: Epoch[]) {
    this.epochs = epochs;
  }

  #number(runId: string): number {
    const time = timeOf(runId) ?? 0;
    return this.epochs.findLastIndex((epoch) => epoch.from <= time);
  }

  epochOf(runId: string): Epoch {
    return this.epochs[this.#number(runId)];
  }

  #name(kind: Kind, runId: string, hash: number): string {
    const number = this.#number(runId);
    return `e${number}/${kind}/${hash % this.epochs[number][kind]}`;
  }

  /** Its runner has the same name. */
  store(runId: string): string {
    return this.#name("store", runId, fnv1a(runId));
  }

  /** The runs of one store share an index shard. */
  index(runId: string): string {
    return this.#name("index", runId, fnv1a(runId) % this.epochOf(runId).store);
  }

  /** Steps made together have ids that count up, so 32 in a row share a shard, and a write. */
  queue(runId: string, stepId: string | null): string {
    return this.#name("queue", runId, fnv1a(runId + (stepId?.slice(0, -1) ?? "")));
  }

  registry(token: string): string {
    return `hooks/${fnv1a(token) % registries}`;
  }

  all(kind: Kind): string[] {
    return this.epochs.flatMap((epoch, e) => Array.from({ length: epoch[kind] }, (_, i) => `e${e}/${kind}/${i}`));
  }
}
