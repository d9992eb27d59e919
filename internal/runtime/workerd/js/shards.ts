// The shards of a queue, as its first shard sees them. A host reads an object whole when it opens
// it, so the first shard is kept small, and a backlog beyond that goes into further objects. Those
// only store. The first shard keeps a summary of each, and opens one only when it has work there.

import { emptySummary, type Messages, type Rules, type Summary } from "./messages";
import { longerPause } from "./pace";

const mebibyte = 2 ** 20;
const firstShardBytes = 16 * mebibyte;
const furtherShardBytes = 128 * mebibyte;
/** What a row and its indexes take besides the body. */
const rowOverhead = 128;
/** With these, a queue holds Cloudflare's 25 GB. */
const maxFurtherShards = 200;

export type Operation = "isUsed" | "add" | "work" | "pull" | "settle" | "peek" | "body" | "purge";
type Arguments<O extends Operation> = Parameters<Messages[O]> extends [Rules, ...infer Rest] ? Rest : [];

export interface Performed {
  result: unknown;
  summary: Summary;
}

export function perform(messages: Messages, rules: Rules, operation: Operation, args: unknown[]): Performed {
  const result = Reflect.apply(messages[operation], messages, [rules, ...args]);
  return { result, summary: messages.summary(rules) };
}

/** A further shard's object. */
export interface Store {
  perform(rules: Rules, operation: Operation, args: unknown[]): Promise<Performed>;
}

export class Shard {
  /** Set while it may have leases that nobody holds: those of an earlier life of the first shard, or of a call that failed. */
  mayHaveLapsed = true;
  /** Set if a call has failed since the summary was made. */
  isStale = false;
  /** After such a failure it is left alone until this time, so that it holds up no other shard. */
  retryAt = 0;
  #pause = 0;
  #store?: Store;
  #sent = 0;
  #heard = 0;

  constructor(
    /** The object's name, or "" for the first shard. */
    readonly name: string,
    public summary: Summary,
    private readonly connect: () => Store,
    private readonly onChange: (summary: Summary) => void,
  ) {}

  get hasRoom(): boolean {
    return this.summary.bytes + this.summary.count * rowOverhead < (this.name ? furtherShardBytes : firstShardBytes);
  }

  async do<O extends Operation>(rules: Rules, operation: O, ...args: Arguments<O>): Promise<ReturnType<Messages[O]>> {
    // Calls on one stub run in the order of their sending, so the last one sent has the newest summary.
    this.#store ??= this.connect();
    const number = ++this.#sent;
    try {
      const { result, summary } = await this.#store.perform(rules, operation, args);
      this.#pause = 0;
      if (number > this.#heard) {
        this.#heard = number;
        if (JSON.stringify(summary) !== JSON.stringify(this.summary)) this.onChange(summary);
        this.summary = summary;
      }
      return result as ReturnType<Messages[O]>;
    } catch (error) {
      this.#store = undefined;
      this.mayHaveLapsed = true;
      this.isStale = true;
      this.#pause = longerPause(this.#pause);
      this.retryAt = Date.now() + this.#pause;
      throw error;
    }
  }
}

/** The name of a shard that workerd's own engine makes for a queue: its first, or one of those that it goes on to. */
export function engineShardName(log: string, position = 0): string {
  // FNV-1a. A log's name is ASCII.
  const hash = [...`local/${log}/${position}`].reduce((h, c) => Math.imul(h ^ c.charCodeAt(0), 0x01000193), 0x811c9dc5);
  return `${log}#${(hash >>> 0) % 1024}`;
}

/** Has the log's name in each shard that workerd's engine wrote, as it did in store formats 1 and 2. */
export const engineKey = "queue";
const summaryPrefix = "shard ";

export class Shards {
  readonly all: Shard[];

  constructor(
    private readonly state: DurableObjectState,
    own: Messages,
    rules: Rules,
    private readonly connect: (name: string) => Store,
  ) {
    const here: Store = { perform: async (...call) => perform(own, ...call) };
    const first = new Shard("", own.summary(rules), () => here, noChange);
    const stored = Array.from(state.storage.kv.list<Summary>({ prefix: summaryPrefix }));
    this.all = [first, ...stored.map(([key, summary]) => this.#further(key.slice(summaryPrefix.length), summary))];
  }

  #further(name: string, summary = emptySummary): Shard {
    const keep = (next: Summary) => this.state.storage.kv.put(summaryPrefix + name, next);
    return new Shard(name, summary, () => this.connect(name), keep);
  }

  named(name: string): Shard | undefined {
    return this.all.find((shard) => shard.name === name);
  }

  /** Returns the shard that takes new messages, unless the queue is full. */
  withRoom(): Shard | undefined {
    const open = this.all.filter((shard) => shard.hasRoom);
    const found = open.find((shard) => !shard.isStale) ?? open.at(0);
    for (let number = 1; !found && number <= maxFurtherShards; number++) {
      const name = `${this.state.id}+${number}`;
      if (!this.named(name)) return this.all[this.all.push(this.#further(name)) - 1];
    }
    return found;
  }

  /** Finds the further shards that workerd's engine made, which kept no list of them. */
  async adoptEngineShards(rules: Rules): Promise<void> {
    const log = this.state.storage.kv.get<string>(engineKey);
    if (log === undefined) return;
    // The engine could skip a name, if several sends found a shard full at once.
    const maxSkipped = 4;
    for (let position = 1, skipped = 0; skipped <= maxSkipped; position++) {
      const name = engineShardName(log, position);
      if (name === engineShardName(log) || this.named(name)) continue;
      const shard = this.#further(name);
      const isUsed = await shard.do(rules, "isUsed");
      if (isUsed) this.all.push(shard);
      skipped = isUsed ? 0 : skipped + 1;
    }
    this.state.storage.kv.delete(engineKey);
  }
}

function noChange(): void {}
