// What many pages are made of. Preact puts every value in as text, so nothing that a tenant wrote can be markup.

import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { count } from "./format";
import { go, parameter, withParameters } from "./router";

/** A page's heading, which takes the focus when the page is opened. */
export function Heading({ title, children }: { title: string; children?: ComponentChildren }) {
  const heading = useRef<HTMLHeadingElement>(null);
  useEffect(() => {
    document.title = `${title} · Hearth`;
    heading.current?.focus({ preventScroll: true });
  }, [title]);
  return (
    <div class="bar">
      <h1 class="title" ref={heading} tabIndex={-1}>
        {title}
      </h1>
      {children}
    </div>
  );
}

interface TableProps<T> {
  rows: T[];
  /** Keeps a row's elements, and so the focus and the selection, when its place changes. */
  id: (row: T) => string | number;
  columns: Record<string, ((row: T) => ComponentChildren) | false | undefined>;
  empty: string;
}

/** On a phone each row becomes a card, in which a cell has its column's name. */
export function Table<T>({ rows, id, columns, empty }: TableProps<T>) {
  const shown = Object.entries(columns).flatMap(([name, cell]) => (cell ? [{ name, cell }] : []));
  if (rows.length === 0) return <p class="empty">{empty}</p>;
  return (
    <table>
      <thead>
        <tr>
          {shown.map(({ name }) => (
            <th key={name} scope="col">
              {name}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {rows.map((row) => (
          <tr key={id(row)}>
            {shown.map(({ name, cell }) => (
              <td key={name} data-column={name}>
                {cell(row)}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}

export const pageNumber = (name = "page") => Math.max(Math.floor(Number(parameter(name))) || 1, 1);

export function Pager({ total, size, name = "page" }: { total: number; size: number; name?: string }) {
  const page = pageNumber(name);
  if (total <= size && page === 1) return null;
  return (
    <nav class="bar" aria-label="Pages">
      <span>
        {count(Math.min((page - 1) * size + 1, total))} to {count(Math.min(page * size, total))} of {count(total)}
      </span>
      {page > 1 && <a href={withParameters({ [name]: page - 1 })}>Previous</a>}
      {page * size < total && <a href={withParameters({ [name]: page + 1 })}>Next</a>}
    </nav>
  );
}

/** The pager for a list that the API gives by cursors. */
export function More({ cursor }: { cursor?: string }) {
  return (
    <nav class="bar" aria-label="Pages">
      {parameter("cursor") && <a href={withParameters({ cursor: "" })}>First page</a>}
      {cursor && <a href={withParameters({ cursor })}>Next</a>}
    </nav>
  );
}

/** Keeps a parameter of the URL as it is typed. */
export function Search({ label, name = "search" }: { label: string; name?: string }) {
  const inURL = parameter(name);
  const [text, setText] = useState(inURL);
  useEffect(() => setText(inURL), [inURL]);
  useEffect(() => {
    if (text === parameter(name)) return;
    const timer = setTimeout(() => go(withParameters({ [name]: text, page: "", cursor: "" }), true), 250);
    return () => clearTimeout(timer);
  }, [text, name]);
  return (
    <input
      type="search"
      aria-label={label}
      placeholder={label}
      value={text}
      onInput={(event) => setText(event.currentTarget.value)}
    />
  );
}

/** Chooses a parameter's value. The first is the default. */
export function Choice({ label, name, options }: { label: string; name: string; options: [string, string][] }) {
  return (
    <select
      aria-label={label}
      value={parameter(name) || options[0][0]}
      onChange={(event) => go(withParameters({ [name]: event.currentTarget.value, page: "", cursor: "" }), true)}
    >
      {options.map(([value, text]) => (
        <option key={value} value={value}>
          {text}
        </option>
      ))}
    </select>
  );
}

interface TabsProps {
  label: string;
  links: Record<string, string | false | undefined>;
  /** Names the one to mark, if that is not the one whose URL is nearest. */
  current?: string;
}

export function Tabs({ label, links, current }: TabsProps) {
  const shown = Object.entries(links).flatMap(([name, url]) => (url ? [{ name, url }] : []));
  const here = shown.filter(({ url }) => location.pathname.startsWith(url)).sort((a, b) => b.url.length - a.url.length);
  return (
    <nav class="tabs" aria-label={label}>
      {shown.map(({ name, url }) => (
        <a key={name} href={url} aria-current={name === (current ?? here[0]?.name) ? "page" : undefined}>
          {name}
        </a>
      ))}
    </nav>
  );
}

export const Marked = ({ n = 0 }: { n?: number }) => <span class={n > 0 ? "bad" : ""}>{count(n)}</span>;

export const Share = ({ share, children }: { share: number; children: ComponentChildren }) => (
  <span>
    <progress value={share} aria-hidden="true" />
    {children}
  </span>
);
