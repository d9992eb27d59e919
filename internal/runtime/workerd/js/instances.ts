// The service that runs a Worker's Workflows. It is workerd's engine, with two changes for hosts that
// come and go: a step that its host's end has cut runs again soon, and that uses up no retry.
// Each instance of a Workflow is one Durable Object. The keys that are read here are the engine's.

import { Engine as StockEngine } from "workflows.js";

export { WorkflowBinding } from "workflows.js";

interface Meta {
  status: string;
}

interface StepRecord {
  attempts?: number;
  retryAt?: number;
  done?: boolean;
  error?: object;
  /** Hearth's own: counts the attempts that were cut. */
  cuts?: number;
}

/**
 * While an instance runs the Worker's code, its alarm is no further off than this. That keeps its host
 * awake, and wakes the instance in the next host if this one ends. The engine's own is 10 minutes.
 */
const watchEvery = 15_000;
/** A step may be what ends its host, so further cuts count as failed attempts. */
const maxFreeCuts = 10;

const runsCode = new Set(["queued", "running", "waitingForPause", "rollingBack"]);

class Engine extends StockEngine {
  readonly #setAlarm: (at: number) => void;
  #alarmAt = Infinity;

  constructor(ctx: DurableObjectState, env: object) {
    super(ctx, env);
    const { storage } = ctx;
    const setAlarm = storage.setAlarm.bind(storage);
    this.#setAlarm = (at) => {
      if (at !== this.#alarmAt) setAlarm(at);
      this.#alarmAt = at;
    };
    // The engine only ever moves its alarm forward, and takes one that comes early in its stride.
    storage.setAlarm = async (at) => this.#armBy(Number(at), runsCode.has(this.#status));
    const deleteAlarm = storage.deleteAlarm.bind(storage);
    storage.deleteAlarm = () => {
      this.#alarmAt = Infinity;
      return deleteAlarm();
    };
    // It passes each run() to waitUntil as that begins.
    const waitUntil = ctx.waitUntil.bind(ctx);
    ctx.waitUntil = (run) => {
      this.#armBy(Infinity, true);
      // An alarm makes the engine plan anew. That spares an instance which has finished, or sleeps for
      // long, from being opened again only to move its alarm.
      waitUntil(run.then(() => this.alarm()));
    };
    // It counts each event in this key. The Worker's code may go on after any, although the status stays
    // "waiting" from the end of a wait until the next step begins, and the engine then keeps no alarm.
    const put = storage.kv.put.bind(storage.kv);
    storage.kv.put = (key, value) => {
      put(key, value);
      if (key === "logs" && (runsCode.has(this.#status) || this.#status === "waiting")) this.#armBy(Infinity, true);
    };
    this.#forgiveCuts();
  }

  override async alarm(): Promise<void> {
    this.#alarmAt = Infinity;
    await super.alarm();
    const waitsForNothing = this.#status === "waiting" && this.#alarmAt === Infinity;
    if (waitsForNothing) this.#armBy(Infinity, true);
  }

  get #status(): string {
    return this.ctx.storage.kv.get<Meta>("meta")?.status ?? "";
  }

  #armBy(wanted: number, isRunning: boolean): void {
    this.#setAlarm(Math.min(wanted, isRunning ? Date.now() + watchEvery : Infinity, this.#alarmAt));
  }

  /** An attempt that has begun and not ended, when the object is opened, was cut. */
  #forgiveCuts(): void {
    if (!runsCode.has(this.#status)) return;
    const { kv } = this.ctx.storage;
    const cut = new Map<string, StepRecord>();
    for (const [key, step] of kv.list<StepRecord>({ prefix: "s:do:" })) {
      if (step.attempts && step.retryAt === undefined && !step.done && !step.error) cut.set(key, step);
    }
    for (const [key, { attempts = 1, cuts = 0, ...step }] of cut) {
      if (cuts < maxFreeCuts) kv.put(key, { ...step, attempts: attempts - 1, retryAt: Date.now(), cuts: cuts + 1 });
    }
  }
}

/** Returns the class of a Workflow's instances. The engine finds the Workflow in its props. */
export function engineFor(workflowName: string): unknown {
  return class extends Engine {
    constructor(ctx: DurableObjectState, env: Record<string, unknown>) {
      super(ctx, env);
      Object.defineProperty(ctx, "props", { value: { workflowName, workflowClass: env[`run:${workflowName}`] } });
    }
  };
}
