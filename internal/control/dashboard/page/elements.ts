// Everything is put on the page as text nodes, so nothing that a tenant wrote can be markup.

export type Content = Node | string;

export const byId = <T extends HTMLElement>(id: string) => document.getElementById(id) as T;

export function element<K extends keyof HTMLElementTagNameMap>(
  tag: K,
  properties: Partial<HTMLElementTagNameMap[K]>,
  ...children: Content[]
) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const marked = (text: string, bad: boolean) => element("span", { className: bad ? "bad" : "" }, text);

/** A button keeps the focus through a new filling, by its value. */
export function fill(id: string, headings: string[], rows: Content[][]): void {
  const table = byId(id);
  const focused = table.contains(document.activeElement) && (document.activeElement as HTMLButtonElement).value;
  table.replaceChildren(
    element("thead", {}, element("tr", {}, ...headings.map((text) => element("th", { scope: "col" }, text)))),
    element("tbody", {}, ...rows.map((cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, cell))))),
  );
  [...table.querySelectorAll("button")].find((button) => button.value === focused)?.focus({ preventScroll: true });
}

export const count = (n: number) => n.toLocaleString("en", { maximumFractionDigits: n < 10 ? 1 : 0 });
export const percent = (share: number) => (Number.isFinite(share) ? `${Math.floor(share * 1000) / 10}%` : "–");
export const bytes = (n: number) => (n < 2 ** 30 ? `${count(n / 2 ** 20)} MiB` : `${count(n / 2 ** 30)} GiB`);
