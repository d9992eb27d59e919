// Answers the API's calls about a Workflow's instances; see control/cfapi/workflowinstances.go.
// The path names a method, and the body has its arguments.

/** An entry of an instance's log in workerd's engine. Each type has a few of the fields. */
interface LogEvent {
  type: string;
  timestamp: number;
  stepName?: string;
  params?: unknown;
  output?: unknown;
  error?: unknown;
  config?: unknown;
  eventType?: string;
}

interface Subscription extends Disposable {
  next(): Promise<{ done: boolean; value: LogEvent }>;
}

interface Status {
  status: string;
  output: unknown;
  error?: unknown;
}

/** The engine's service for the Workflow, as far as this file itself uses it. */
interface Engine {
  status(id: string): Promise<Status>;
  terminate(id: string): Promise<void>;
  subscribe(id: string): Promise<Subscription>;
}

/** The Durable Object that is one instance. */
interface InstanceObject {
  exists(): Promise<boolean>;
  status(): Promise<Status>;
  getInstanceMetadata(): Promise<{ instanceId: string; createdOn: string }>;
}

interface Inner {
  engine: Engine;
  objects: DurableObjectNamespace;
}

const isOver = (status: string): boolean => ["complete", "errored", "terminated"].includes(status);

/** Leaves out the objects that are no instance, such as one that was deleted. */
async function summaries({ objects }: Inner, objectIds: string[]) {
  const all = await Promise.all(
    objectIds.map(async (objectId) => {
      const instance = objects.get(objects.idFromString(objectId)) as unknown as InstanceObject;
      if (!(await instance.exists())) return [];
      const { instanceId, createdOn } = await instance.getInstanceMetadata();
      const { status } = await instance.status();
      // The engine does not say when an instance last changed, short of reading its whole log.
      return [{ id: instanceId, status, created_on: createdOn, modified_on: createdOn }];
    }),
  );
  return all.flat();
}

async function terminateAll(inner: Inner, objectIds: string[], wanted: string): Promise<void> {
  for (const { id, status } of await summaries(inner, objectIds)) {
    if (isOver(status) || (wanted && status !== wanted)) continue;
    try {
      await inner.engine.terminate(id);
    } catch (error) {
      // It may have ended by itself meanwhile.
      if (!isOver((await inner.engine.status(id)).status)) throw error;
    }
  }
}

/** How long a silence is taken for the end of an unfinished instance's log. The engine waits for the next event. */
const logSilence = 300;

async function readLog(engine: Engine, id: string, over: boolean): Promise<LogEvent[]> {
  const events: LogEvent[] = [];
  const subscription = await engine.subscribe(id);
  try {
    for (;;) {
      const next = subscription.next();
      const read = await (over ? next : Promise.race([next, scheduler.wait(logSilence)]));
      if (!read || read.done) return events;
      events.push(read.value);
    }
  } finally {
    subscription[Symbol.dispose]();
  }
}

/** A step, or an attempt at one, in the form of Cloudflare's API. */
interface Span {
  [field: string]: unknown;
  start: string;
  end: string | null;
  attempts?: Span[];
}

const timeOf = (event?: LogEvent): string | null => (event ? new Date(event.timestamp).toISOString() : null);

function beginStep(kind: string, event: LogEvent): Span {
  const step = { name: event.stepName, start: timeOf(event) as string, end: null };
  if (kind === "sleep") return { ...step, type: "sleep", finished: false, error: null };
  if (kind === "wait")
    return { ...step, type: "waitForEvent", event_type: event.eventType, finished: false, error: null };
  const type = event.type.startsWith("rollback_") ? "rollback" : "step";
  return { ...step, type, config: event.config, attempts: [], success: null };
}

const cutError = { name: "WorkflowInternalError", message: "Its host ended. The attempt does not count." };

function stepsOf(events: LogEvent[]): Span[] {
  const steps = new Map<string, Span>();
  for (const event of events) {
    const [, rollback, kind, what] = /^(rollback_)?(step|attempt|sleep|wait)_(.+)$/.exec(event.type) ?? [];
    if (!kind) continue;
    const key = `${rollback} ${kind === "attempt" ? "step" : kind} ${event.stepName}`;
    const step = steps.get(key) ?? beginStep(kind, event);
    steps.set(key, step);
    const outcome = { end: timeOf(event), success: what === "completed", error: event.error ?? null };
    if (kind === "attempt" && what === "started") {
      const last = step.attempts?.at(-1);
      if (last?.end === null) Object.assign(last, { end: timeOf(event), success: false, error: cutError });
      step.attempts?.push({ start: timeOf(event) as string, end: null, success: null, error: null });
    } else if (kind === "attempt") {
      Object.assign(step.attempts?.at(-1) ?? {}, outcome);
    } else if (what !== "started") {
      Object.assign(step, outcome, { finished: true, output: event.output });
    }
  }
  return [...steps.values()];
}

async function describe({ engine }: Inner, id: string) {
  const { status, output, error = null } = await engine.status(id);
  const events = await readLog(engine, id, isOver(status));
  const started = events.find((event) => event.type === "workflow_started");
  const steps = stepsOf(events);
  return {
    status,
    output,
    error,
    params: started?.params ?? null,
    queued: timeOf(events[0]),
    start: timeOf(started),
    end: isOver(status) ? timeOf(events.at(-1)) : null,
    success: isOver(status) ? status === "complete" : null,
    steps,
    step_count: steps.length,
  };
}

type Methods = Record<string, (...args: unknown[]) => unknown>;

const own = { summaries, terminateAll, describe } as unknown as Methods;

export default (inner: Inner): Pick<Fetcher, "fetch"> => ({
  async fetch(input) {
    const request = input as Request;
    const method = new URL(request.url).pathname.slice(1);
    const args = await request.json<unknown[]>();
    const engine = inner.engine as unknown as Methods;
    const result = await (Object.hasOwn(own, method) ? own[method](inner, ...args) : engine[method](...args));
    // A step may return what JSON has no form for.
    return new Response(JSON.stringify(result ?? null, (_, value) => (typeof value === "bigint" ? `${value}` : value)));
  },
});
