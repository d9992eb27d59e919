// Plots of what the page has seen while it was open.

import { type Content, element } from "./elements";

const spanMs = 5 * 60_000;
const histories = new Map<string, [time: number, value: number][]>();

function svg(tag: string, attributes: Record<string, string>, ...children: Element[]): Element {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** Adds a value to each of a plot's series, and draws it. NaN is no value. */
export function plot(
  id: string,
  title: string,
  series: Record<string, number>,
  format: (n: number) => string,
  ...more: Content[]
): HTMLElement {
  const now = Date.now();
  for (const [key, points] of histories) if (!points.some(([time]) => time > now - spanMs)) histories.delete(key);
  const lines = Object.entries(series).map(([name, value]) => {
    const points = (histories.get(id + name) ?? []).filter(([time]) => time > now - spanMs);
    if (Number.isFinite(value)) points.push([now, value]);
    histories.set(id + name, points);
    return points;
  });
  const top = Math.max(0, ...lines.flat().map(([, value]) => value));
  const shownMs = Math.max(20_000, ...lines.flat().map(([time]) => now - time));
  const scale = `Up to ${format(top)} in the last ${shownMs < 90_000 ? `${Math.round(shownMs / 1000)} s` : `${Math.round(shownMs / 60_000)} min`}`;
  const legend = Object.entries(series).map(([name, value], i) =>
    element(
      "span",
      {},
      element("b", { className: `series-${i}` }, Number.isFinite(value) ? format(value) : "–"),
      ` ${name}`,
    ),
  );
  const drawn = lines.map((points, i) => {
    const places = points.map(
      ([time, value]) => `${100 - ((now - time) / shownMs) * 100},${100 - (value / (top || 1)) * 92}`,
    );
    return svg("polyline", { class: `series-${i}`, points: places.join(" ") });
  });
  return element(
    "figure",
    {},
    element("figcaption", {}, element("h3", {}, title), ...legend),
    svg(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": `${title}. ${scale}` },
      ...drawn,
    ),
    ...[scale, ...more].map((text) => element("p", {}, text)),
  );
}
