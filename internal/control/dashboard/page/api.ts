// Calls of the API, and what tells the user when their answers are old.

import { useEffect, useRef, useState } from "preact/hooks";

export class Refused extends Error {
  constructor(
    message: string,
    readonly status: number,
  ) {
    super(message);
  }
}

export interface Reply<T> {
  result: T;
  result_info?: { cursor?: string; total_count?: number; delimited?: string[] };
}

/** Joins a path, with each of the values escaped. */
export const path = (parts: TemplateStringsArray, ...values: (string | number)[]): string =>
  String.raw(parts, ...values.map(encodeURIComponent));

/** Returns a query without its empty values. */
export function query(values: Record<string, string | number | undefined>): string {
  const given = Object.entries(values).filter(([, value]) => value);
  return given.length > 0 ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

export const cloudflare = (account: string) => path`/client/v4/accounts/${account}`;

export async function send(url: string, init: RequestInit = {}): Promise<Response> {
  const response = await fetch(url, { ...init, headers: { Authorization: `Bearer ${sessionStorage.token}` } });
  if (response.ok) return response;
  const { errors } = await response.json();
  if (response.status === 401) dispatchEvent(new Event("refused"));
  throw new Refused(errors[0].message, response.status);
}

export async function post<T>(url: string, body: object, signal?: AbortSignal): Promise<T> {
  return (await (await send(url, { method: "POST", body: JSON.stringify(body), signal })).json()).result;
}

/** What a page knows of one URL. */
export interface Loaded<T> {
  data?: T;
  info?: Reply<T>["result_info"];
  /** Why the API refused. */
  error?: string;
  /** When the data came, if a later answer is overdue. It is 0 if none has come. */
  staleSince?: number;
  reload(): void;
}

/** How long an answer may take before what is shown is marked as old, and before it is asked for again. */
const overdueMs = 3000;
const giveUpMs = 30_000;

/**
 * Loads a URL, and again every so often. An answer is only ever shown for the URL that it came
 * from, so that a slow one cannot land on another Worker's page.
 */
export function useLoad<T>(url: string | undefined, everyMs = 0): Loaded<T> {
  const [known, setKnown] = useState<Omit<Loaded<T>, "reload"> & { url?: string }>({});
  const [turn, setTurn] = useState(0);
  // What is shown outlasts a reload, and so must the time at which it came.
  const last = useRef({ url, came: 0 });
  useEffect(() => {
    if (!url) return;
    const left = new AbortController();
    let timer = 0;
    let came = last.current.url === url ? last.current.came : 0;
    const update = (more: Partial<Loaded<T>>) => {
      if (!left.signal.aborted) setKnown((old) => ({ ...(old.url === url ? old : {}), url, ...more }));
    };
    const ask = async () => {
      const overdue = setTimeout(() => came && update({ staleSince: came }), overdueMs);
      try {
        const signal = AbortSignal.any([left.signal, AbortSignal.timeout(everyMs ? giveUpMs : 4 * giveUpMs)]);
        const reply: Reply<T> = await (await send(url, { signal })).json();
        came = Date.now();
        last.current = { url, came };
        update({ data: reply.result, info: reply.result_info, error: undefined, staleSince: undefined });
      } catch (error) {
        update(
          error instanceof Refused ? { error: error.message, staleSince: came || undefined } : { staleSince: came },
        );
      }
      clearTimeout(overdue);
      if (everyMs && !left.signal.aborted) timer = setTimeout(ask, everyMs);
    };
    ask();
    return () => {
      left.abort();
      clearTimeout(timer);
    };
  }, [url, everyMs, turn]);
  return { ...(known.url === url ? known : {}), reload: () => setTurn((before) => before + 1) };
}
