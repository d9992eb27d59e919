// The operator's pages of nodes and rings.

import { bytes, count, percent } from "./format";
import { Show, useLoad } from "./load";
import { Heading, Share, Table } from "./parts";
import { Plot, useHistory } from "./plot";
import type { Node, Overview } from "./types";

const useNodes = () => useLoad<Overview>("/hearth/v1/overview?only=nodes", 2000);

function sum(node: Node | undefined, counter: RegExp): number {
  return Object.entries(node?.counters ?? {}).reduce(
    (total, [name, value]) => total + (counter.test(name) ? value : 0),
    0,
  );
}

/** Describes a series' newest value. A rate has none until the second answer has come. */
function newest(values: (number | null)[], describe: (value: number) => string): string {
  const value = values.at(-1);
  return typeof value === "number" ? describe(value) : "Not known yet";
}

function ClusterPlots({ nodes }: { nodes: Node[] }) {
  const history = useHistory(nodes);
  const times = history.map(({ time }) => time);
  const rates = (counter: RegExp) =>
    history.map(({ time, value }, i) => {
      const last = history[i - 1];
      if (!last) return null;
      let rise = 0;
      for (const node of value) {
        // A node that has just come, or started again, has nothing to compare with.
        const before = last.value.find((old) => old.name === node.name && old.started === node.started && old.counters);
        if (before && node.counters) rise += sum(node, counter) - sum(before, counter);
      }
      return rise / (time - last.time);
    });
  const requests = rates(/^requests_total/);
  const warm = rates(/^(start|thaw)_wait_seconds_count/).map((waits, i) =>
    requests[i] ? Math.max(0, 1 - (waits ?? 0) / requests[i]) : null,
  );
  const memory = history.map(({ value }) =>
    value.reduce((total, node) => total + sum(node, /^instance_memory_bytes/), 0),
  );
  const hits = rates(/^cache_requests_total\.hit/i);
  return (
    <div class="cards">
      <Plot
        title="Requests a second"
        summary={newest(requests, (n) => `${count(n)} run`)}
        times={times}
        series={{ run: requests, shed: rates(/^shed_total/) }}
        format={count}
      />
      <Plot
        title="Warm rate"
        summary={newest(warm, (share) => `${percent(share)} waited for no start or thaw`)}
        times={times}
        series={{ warm }}
        format={percent}
      />
      <Plot
        title="Memory"
        summary={newest(memory, (n) => `${bytes(n)} in the instances of the nodes that answer`)}
        times={times}
        series={{ memory }}
        format={bytes}
      />
      <Plot
        title="Cache, a second"
        summary={newest(hits, (n) => `${count(n)} hits`)}
        times={times}
        series={{ hits, other: rates(/^cache_requests_total\.(?!hit)/i) }}
        format={count}
      />
    </div>
  );
}

export function Nodes() {
  const overview = useNodes();
  const ifKnown = (cell: (node: Node) => string) => (node: Node) => (node.counters ? cell(node) : "–");
  return (
    <>
      <Heading title="Nodes" />
      <Show from={overview}>
        {({ nodes, down }) => (
          <>
            <Table
              rows={[...down.map((name) => ({ name, state: "down", share: 0 }) as Node), ...nodes]}
              id={(n) => n.name}
              empty=""
              columns={{
                Node: (n) => n.name,
                State: (n) => <span class={n.state === "serving" ? "" : "bad"}>{n.state}</span>,
                "Data center": (n) => n.datacenter,
                "Share of the ring": (n) => <Share share={n.share}>{percent(n.share)}</Share>,
                Instances: ifKnown((n) => count(sum(n, /^instances$/))),
                Frozen: ifKnown((n) => count(sum(n, /^instances_frozen$/))),
                Memory: ifKnown((n) => `${bytes(sum(n, /^instance_memory_bytes/))} of ${bytes(n.memory_budget_bytes)}`),
                Version: (n) => n.version,
              }}
            />
            <h2>While this page has been open</h2>
            <ClusterPlots nodes={nodes} />
          </>
        )}
      </Show>
    </>
  );
}

export function Rings() {
  const overview = useNodes();
  return (
    <>
      <Heading title="Rings" />
      <Show from={overview}>
        {({ nodes, rings: { current, next, percent: moved = 0, datacenters } }) => (
          <>
            <p>
              {next ? (
                <Share share={moved / 100}>
                  {`${moved}% of keys have moved from ${current.scheme} to ${next.scheme}, in ${datacenters?.join(", ") ?? "every data center"}.`}
                </Share>
              ) : (
                `The ring is ${current.scheme}, and no migration is under way.`
              )}
            </p>
            <Table
              rows={nodes.toSorted((a, b) => a.datacenter.localeCompare(b.datacenter))}
              id={(n) => n.name}
              empty=""
              columns={{
                "Data center": (n) => n.datacenter,
                Node: (n) => n.name,
                "Share of its Workers": (n) => <Share share={n.share}>{percent(n.share)}</Share>,
              }}
            />
          </>
        )}
      </Show>
    </>
  );
}
