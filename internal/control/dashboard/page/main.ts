import { call, type Node, type Overview, Refused } from "./api";
import { byId, bytes, count, element, fill, marked, percent } from "./elements";
import { plot } from "./plots";
import { openWorker } from "./worker";

const refreshMs = 2000;
let last: { at: number; nodes: Node[] } | undefined;

function sum(node: Node | undefined, counter: RegExp): number {
  return Object.entries(node?.counters ?? {}).reduce(
    (total, [name, value]) => total + (counter.test(name) ? value : 0),
    0,
  );
}

function showPlots(nodes: Node[]): void {
  const now = (counter: RegExp) => nodes.reduce((total, node) => total + sum(node, counter), 0);
  // A node that has just come, or started again, has nothing to compare with.
  const rate = (counter: RegExp) =>
    nodes.reduce((total, node) => {
      const before = last?.nodes.find((old) => old.name === node.name && old.started === node.started && old.counters);
      return total + (before && node.counters ? sum(node, counter) - sum(before, counter) : 0);
    }, 0) /
    ((Date.now() - (last?.at ?? Number.NaN)) / 1000);
  const requests = rate(/^requests_total/);
  byId("plots").replaceChildren(
    plot("requests", "Requests a second", { run: requests, shed: rate(/^shed_total/) }, count),
    plot(
      "warm",
      "Warm rate",
      { "waited for no start or thaw": Math.max(0, 1 - rate(/^(start|thaw)_wait_seconds_count/) / requests) },
      percent,
    ),
    plot("memory", "Memory", { "in all instances": now(/^instance_memory_bytes/) }, bytes),
    plot(
      "cache",
      "Cache, a second",
      { hits: rate(/^cache_requests_total\.hit/i), other: rate(/^cache_requests_total\.(?!hit)/i) },
      count,
    ),
  );
  last = { at: Date.now(), nodes };
}

const bar = (share: number, text: string) =>
  element("span", {}, element("progress", { value: share, ariaHidden: "true" }), text);

function show({ nodes, workers, worker_count, rooms, rings }: Overview): void {
  showPlots(nodes);
  fill(
    "nodes",
    ["Node", "Data center", "State", "Share of the ring", "Instances", "Frozen", "Memory", "Version"],
    nodes.map((n) => [
      ...[
        n.name,
        n.datacenter,
        marked(n.state, n.state !== "serving"),
        bar(n.share, percent(n.share)),
        count(sum(n, /^instances$/)),
        count(sum(n, /^instances_frozen$/)),
      ],
      ...[`${bytes(sum(n, /^instance_memory_bytes/))} of ${bytes(n.memory_budget_bytes)}`, n.version ?? ""],
    ]),
  );
  const { current, next, percent: moved = 0, datacenters } = rings;
  byId("rings").replaceChildren(
    next
      ? bar(
          moved / 100,
          `${moved}% of keys have moved from ${current.scheme} to ${next.scheme}, in ${datacenters?.join(", ") ?? "every data center"}.`,
        )
      : `The ring is ${current.scheme}, and no migration is under way.`,
  );
  byId("count").textContent =
    workers.length < worker_count ? `The busiest ${workers.length} of ${count(worker_count)}` : "";
  fill(
    "workers",
    ["Worker", "Account", "Home", "Instances", "Requests", "Warm rate", "Start", "Errors", "Memory"],
    workers.map((w) => [
      w.storage
        ? w.name
        : element(
            "button",
            { value: w.key, onclick: () => openWorker(w) },
            w.namespace ? `${w.namespace}/${w.name}` : w.name,
          ),
      w.account_name,
      w.home,
      Object.entries(w.instances ?? {})
        .map(([node, n]) => `${n} on ${node}${w.frozen?.[node] ? ` (${w.frozen[node]} frozen)` : ""}`)
        .join(", ") || "none",
      ...(w.instances
        ? [
            count(w.requests),
            percent(1 - w.waited / w.requests),
            `${count(w.start_ns / 1e6)} ms`,
            marked(count(w.errors), w.errors > 0),
            bytes(w.memory_bytes),
          ]
        : ["–", "–", "–", "–", "–"]),
    ]),
  );
  const cards = rooms.map((r) => {
    const visitors = { active: r.estimated_total_active_users, waiting: r.estimated_queued_users };
    return plot(
      r.id,
      r.name,
      visitors,
      count,
      `${r.where}: ${r.status.replace("_", " ")}, with a limit of ${count(r.limit)}`,
      r.description,
    );
  });
  byId("rooms").replaceChildren(
    ...(cards.length > 0 ? cards : [element("p", {}, "None. Make one with: hearth room create")]),
  );
}

function signedIn(is: boolean): void {
  byId("enter").hidden = is;
  byId("leave").hidden = !is;
  (document.querySelector("main") as HTMLElement).hidden = !is;
  if (is) return;
  sessionStorage.removeItem("token");
  byId("token").focus();
}

let timer = 0;
let asked = 0;

async function refresh(): Promise<void> {
  clearTimeout(timer);
  const turn = ++asked;
  if (!sessionStorage.token) return signedIn(false);
  let notice = "";
  try {
    const overview = await call<Overview>(
      `/hearth/v1/overview?search=${encodeURIComponent(byId<HTMLInputElement>("search").value)}`,
    );
    if (turn !== asked) return;
    signedIn(true);
    show(overview);
  } catch (error) {
    const refused = error instanceof Refused && (error.status === 401 || error.status === 403);
    notice = refused ? "That is not the operator's token." : "The node does not answer. What you see is old.";
    if (refused) signedIn(false);
  }
  if (byId("notice").textContent !== notice) byId("notice").replaceChildren(marked(notice, true));
  if (turn === asked && sessionStorage.token) timer = setTimeout(refresh, refreshMs);
}

byId("enter").onsubmit = (event) => {
  event.preventDefault();
  const field = byId<HTMLInputElement>("token");
  sessionStorage.token = field.value.trim();
  field.value = "";
  refresh();
};
byId("leave").onclick = () => {
  sessionStorage.removeItem("token");
  location.reload();
};
byId("search").oninput = () => {
  clearTimeout(timer);
  timer = setTimeout(refresh, 250);
};
const { style } = document.documentElement;
style.colorScheme = localStorage.theme ?? "";
byId("theme").onclick = () => {
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = localStorage.theme = dark ? "light" : "dark";
};
refresh();
