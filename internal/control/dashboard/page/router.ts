// The URL says which page is shown, and with which search or page of a list.

import { useEffect, useState } from "preact/hooks";
import { path, query } from "./api";
import type { WorkerName } from "./types";

export const root = "/dashboard";

export const accountURL = (account: string) => root + path`/accounts/${account}`;

export const workerURL = ({ account, namespace, name }: WorkerName) =>
  accountURL(account) + (namespace ? path`/namespaces/${namespace}` : "") + path`/workers/${name}`;

export function go(url: string, replace = false): void {
  history[replace ? "replaceState" : "pushState"](null, "", url);
  dispatchEvent(new Event("popstate"));
}

export const parameter = (name: string): string => new URLSearchParams(location.search).get(name) ?? "";

/** Returns the page's own URL, with some of its parameters changed. */
export const withParameters = (changes: Record<string, string | number | undefined>): string =>
  location.pathname + query({ ...Object.fromEntries(new URLSearchParams(location.search)), ...changes });

function followLink(event: MouseEvent): void {
  const link = (event.target as Element).closest("a");
  const isPlain = !event.ctrlKey && !event.metaKey && !event.shiftKey && !event.altKey;
  if (!link || !isPlain || link.origin !== location.origin || !link.pathname.startsWith(root)) return;
  event.preventDefault();
  if (link.href === location.href) dispatchEvent(new Event("revisit"));
  else go(link.href);
}

/** Returns the parts of the path below the root, or nothing if one is no valid text. It draws again when the URL changes. */
export function usePath(): string[] | undefined {
  const [, setURL] = useState(location.href);
  useEffect(() => {
    const changed = () => setURL(location.href);
    addEventListener("popstate", changed);
    addEventListener("click", followLink);
    return () => {
      removeEventListener("popstate", changed);
      removeEventListener("click", followLink);
    };
  }, []);
  try {
    return location.pathname.slice(root.length).split("/").filter(Boolean).map(decodeURIComponent);
  } catch {
    return undefined;
  }
}
