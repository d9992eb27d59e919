// Between the SDK's events and entities, and their forms on the wire.

import type { CreateEventParams } from "@workflow/world";
import type { Event, Head, HookFields, RunFields, StepFields, WaitFields } from "../model.ts";
import {
  type Append,
  type Appended,
  decode,
  encode,
  eventId,
  limits,
  type PackedEntity,
  type PackedEvent,
  type Page,
  type Payload,
  payloadFields,
  type Resolve,
} from "../protocol.ts";
import type { Connection } from "./connection.ts";

export function queuePrefix(): string {
  const namespace = process.env.WORKFLOW_QUEUE_NAMESPACE;
  return namespace ? `__${namespace}_wkf_workflow_` : "__wkf_workflow_";
}

/** Maps a list a few items at a time, since each may fetch a blob. */
export async function mapSome<T, R>(items: T[], map: (item: T) => Promise<R>): Promise<R[]> {
  const results: R[] = [];
  for (let i = 0; i < items.length; i += 16) results.push(...(await Promise.all(items.slice(i, i + 16).map(map))));
  return results;
}

/** A replay holds every event of its run, and they repeat a few names. This keeps one copy of each for a page. */
function shareTexts(head: Head, texts: Map<string, string>): Head {
  for (const fields of [head, head.eventData ?? {}] as Record<string, unknown>[]) {
    for (const [name, value] of Object.entries(fields)) {
      if (typeof value !== "string") continue;
      if (!texts.has(value)) texts.set(value, value);
      fields[name] = texts.get(value);
    }
  }
  return head;
}

/** An entity with its payloads, such as input and output, decoded among its fields. */
type WithValues<Fields> = Fields & Record<string, unknown>;

/** A payload whose value the client has already. */
interface Known {
  payload?: Payload;
  value: unknown;
}

/** What the SDK gets for an event that it has written. */
interface EventResult {
  event?: Event;
  run?: WithValues<RunFields>;
  step?: WithValues<StepFields>;
  hook?: WithValues<HookFields>;
  wait?: WaitFields;
  stepCreated?: true;
  maxEvents?: number;
  /** The events that the writer has not seen, and where they end. */
  events?: Event[];
  cursor?: string | null;
  hasMore?: boolean;
}

/** Packs for one run. */
export class Packer {
  readonly #connection: Connection;
  readonly #runId: string;

  constructor(connection: Connection, runId: string) {
    this.#connection = connection;
    this.#runId = runId;
  }

  async #store(value: unknown): Promise<Payload | undefined> {
    return value === undefined ? undefined : this.#connection.store(this.#runId, encode(value));
  }

  /** The SDK may detach a value's buffer, so each has its own. */
  async #load(payload: Payload): Promise<unknown> {
    const value = decode(await this.#connection.load(this.#runId, payload));
    return value instanceof Uint8Array ? new Uint8Array(value) : value;
  }

  async append(event: Head, params: CreateEventParams = {}): Promise<Append> {
    const type = event.eventType;
    const { [payloadFields[type] ?? ""]: value, dynamicWorkflowCode, ...data } = event.eventData ?? {};
    return {
      id: crypto.randomUUID().slice(-17),
      head: { ...event, eventData: event.eventData && data, resumeId: params.resumeId, occurredAt: params.occurredAt },
      payload: await this.#store(value),
      code: await this.#store(dynamicWorkflowCode),
      prefix: type.startsWith("run_") ? queuePrefix() : undefined,
      resolve: params.resolveData,
      eventCount: params.eventCount,
      sinceCursor: params.sinceCursor,
      preload: (type === "run_started" && !params.skipPreload) || params.preloadEvents,
      digest: params.resumePayloadDigest,
    };
  }

  #event(slot: number, head: Head, value: unknown): Event {
    const event: Event = Object.assign(head, { runId: this.#runId, eventId: eventId(slot) });
    const field = payloadFields[head.eventType];
    if (field && value !== undefined) event.eventData = { ...head.eventData, [field]: value };
    return event;
  }

  async events(page: Page<PackedEvent>): Promise<Page<Event>> {
    const texts = new Map<string, string>();
    const data = await mapSome(page.data, async ([slot, head, payload]) =>
      this.#event(slot, shareTexts(decode(head), texts), payload === null ? undefined : await this.#load(payload)),
    );
    return { data, cursor: page.cursor, hasMore: page.hasMore };
  }

  /** A payload that is the known one is not loaded again. */
  async entity<Fields>([fields, payloads]: PackedEntity<Fields>, known?: Known): Promise<WithValues<Fields>> {
    const values: Record<string, unknown> = {};
    for (const [field, payload] of Object.entries(payloads)) {
      const isKnown = typeof payload === "string" && payload === known?.payload;
      values[field] = isKnown ? known.value : await this.#load(payload);
    }
    return { ...fields, ...values };
  }

  /** What the writer sent is not sent back, or loaded again. */
  async appended(
    sent: Head,
    item: Append,
    { slot, head, page, run, step, hook, ...rest }: Appended,
    resolve?: Resolve,
  ): Promise<EventResult> {
    const value = sent.eventData?.[payloadFields[sent.eventType] ?? ""];
    const own = { step_created: "input", step_completed: "output", step_failed: "error", step_retrying: "error" }[
      sent.eventType
    ];
    const result: EventResult = rest;
    if (slot && head) {
      const kept = resolve !== "none" && head.eventType === sent.eventType && !/_started$/.test(head.eventType);
      result.event = this.#event(slot, head, kept ? value : undefined);
    }
    const known = { payload: item.payload, value };
    if (run) result.run = await this.entity(run, known);
    if (step) result.step = await this.entity(step, known);
    if (hook) result.hook = await this.entity(hook, known);
    if (own && result.step) result.step[own] = value;
    if (run) result.maxEvents = limits.eventsPerRun;
    if (!page) return result;
    const { data, ...position } = await this.events(page);
    return { ...result, events: data, ...position };
  }
}
