import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";

interface PlotProps {
  title: string;
  /** The figure that sums the plot up, in words. */
  summary: ComponentChildren;
  /** In Unix seconds. */
  times: number[];
  series: Record<string, (number | null)[]>;
  format: (value: number) => string;
}

const height = 150;

/** A canvas needs a colour itself, and not the name of a variable. */
function colour(variable: string): string {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.style.color = `var(--${variable})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

function optionsFor(names: string[], format: PlotProps["format"], width: number): uPlot.Options {
  const axis: uPlot.Axis = {
    stroke: () => colour("faint"),
    grid: { stroke: () => colour("line"), width: 1 },
    ticks: { show: false },
  };
  return {
    width,
    height,
    cursor: { drag: { x: false } },
    scales: { y: { range: (_, __, top) => [0, top * 1.1 || 1] } },
    axes: [
      { ...axis, size: 42, space: 70 },
      { ...axis, size: 62, values: (_, ticks) => ticks.map(format) },
    ],
    series: [
      { label: "at" },
      ...names.map((label, i) => ({
        label,
        stroke: () => colour(`series-${i}`),
        width: 2,
        dash: i === 1 ? [5, 3] : undefined,
        value: (_: uPlot, value: number | null) => (value === null ? "–" : format(value)),
      })),
    ],
  };
}

export function Plot({ title, summary, times, series, format }: PlotProps) {
  const holder = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot>(null);
  const names = Object.keys(series).join();
  useEffect(() => {
    const element = holder.current as HTMLDivElement;
    const made = new uPlot(optionsFor(names.split(","), format, element.clientWidth), undefined, element);
    plot.current = made;
    const resizes = new ResizeObserver(() => made.setSize({ width: element.clientWidth, height }));
    resizes.observe(element);
    const redraw = () => made.redraw(false, true);
    addEventListener("theme", redraw);
    return () => {
      removeEventListener("theme", redraw);
      resizes.disconnect();
      made.destroy();
    };
  }, [names, format]);
  useEffect(() => plot.current?.setData([times, ...Object.values(series)]));
  return (
    <figure>
      <figcaption>
        <h2>{title}</h2>
        {summary}
      </figcaption>
      <div ref={holder} class="plot" />
    </figure>
  );
}

const historySeconds = 300;

/** Keeps each value that it is given, for five minutes. It is for figures that the API has only for now. */
export function useHistory<T>(value: T | undefined): { time: number; value: T }[] {
  const [history, setHistory] = useState<{ time: number; value: T }[]>([]);
  useEffect(() => {
    const time = Date.now() / 1000;
    if (value) setHistory((old) => [...old.filter((point) => point.time > time - historySeconds), { time, value }]);
  }, [value]);
  return history;
}
