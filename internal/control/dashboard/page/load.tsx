// The one way in which a page loads something, says that this has failed, and recovers.

import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import { isFinal, type Reply, reasonOf, send } from "./api";

/** What a page knows of something. */
export interface Loaded<T> {
  data?: T;
  /** When the data came. */
  came?: number;
  /** Why the last try has failed, or that it is overdue. Any data is then stale. */
  error?: string;
  reload(): void;
}

/** How long an answer may take before what is shown is marked as stale. */
const overdueMs = 3000;
/** How long a try may take: one of many that are made in turn, and one that stands alone. */
const giveUpMs = { repeated: 30_000, single: 120_000 };
export const retryMs = 2000;

/**
 * Calls load, and again every so often, after a failure that may pass, and when a link to the page itself is followed.
 * An answer is only ever shown for the key that it was loaded for, so that a slow one cannot land on another
 * Worker's page. The signal ends when the answer is no longer wanted.
 */
export function useLoaded<T>(
  key: string | undefined,
  load: (signal: AbortSignal) => Promise<T>,
  everyMs = 0,
): Loaded<T> {
  type Known = Omit<Loaded<T>, "reload"> & { key?: string };
  const [known, setKnown] = useState<Known>({});
  const [turn, setTurn] = useState(0);
  const reload = () => setTurn((before) => before + 1);
  useEffect(() => {
    if (!key) return;
    const left = new AbortController();
    let next = 0;
    const update = (change: (old: Known) => Known) => {
      if (!left.signal.aborted) setKnown((old) => ({ ...change(old.key === key ? old : {}), key }));
    };
    const ask = async () => {
      const givenUp = new AbortController();
      const timers = [
        setTimeout(() => update((old) => (old.came ? { error: "The node is slow.", ...old } : old)), overdueMs),
        setTimeout(() => givenUp.abort(), everyMs ? giveUpMs.repeated : giveUpMs.single),
      ];
      let waitMs = everyMs;
      try {
        const data = await load(AbortSignal.any([left.signal, givenUp.signal]));
        update(() => ({ data, came: Date.now() }));
      } catch (error) {
        update((old) => ({ ...(isFinal(error) ? {} : old), error: reasonOf(error) }));
        if (!isFinal(error)) waitMs = retryMs;
      }
      timers.forEach(clearTimeout);
      if (waitMs && !left.signal.aborted) next = setTimeout(ask, waitMs);
    };
    ask();
    addEventListener("revisit", reload, { signal: left.signal });
    return () => {
      left.abort();
      clearTimeout(next);
    };
  }, [key, everyMs, turn]);
  return { ...(known.key === key ? known : {}), reload };
}

/** Loads a URL of the API. */
export function useLoad<T>(url: string | undefined, everyMs = 0): Loaded<T> & { info?: Reply<T>["result_info"] } {
  const loaded = useLoaded<Reply<T>>(url, async (signal) => (await send(url as string, { signal })).json(), everyMs);
  return { ...loaded, data: loaded.data?.result, info: loaded.data?.result_info };
}

/** Shows what has been loaded, and says if that is refused, late or stale. */
export function Show<T>({ from, children }: { from: Loaded<T>; children: (data: T) => ComponentChildren }) {
  const { data, came, error, reload } = from;
  return (
    <>
      <p class="bad notice" role="status">
        {error && (
          <>
            {error} {came && `What you see is stale, from ${new Date(came).toLocaleTimeString()}. `}
            <button type="button" onClick={reload}>
              Try again
            </button>
          </>
        )}
      </p>
      <div class={error ? "stale" : ""}>{data === undefined ? !error && <p>Loading…</p> : children(data)}</div>
    </>
  );
}
