// One Worker's dialog: its deployments, and its logs as they come.

import { call, type Worker } from "./api";
import { byId, element, fill } from "./elements";

interface Deployment {
  id: string;
  created_on: string;
  author_email: string;
  annotations?: Record<string, string>;
  versions: { version_id: string; percentage: number }[];
}

interface Trace {
  outcome: string;
  event?: { request?: { method: string; url: string }; response?: { status: number } };
  logs?: { level: string; message: unknown[] }[];
  exceptions?: { name: string; message: string }[];
}

const keptLines = 500;
const dialog = document.querySelector("dialog") as HTMLDialogElement;

function say(text: string): void {
  byId("outcome").textContent = text;
}

async function showDeployments(path: string): Promise<void> {
  const { deployments } = await call<{ deployments: Deployment[] }>(`${path}/deployments`);
  const rows = deployments.slice(0, 8).map((d, i) => {
    const versions = d.versions.map((v) => `${v.version_id.slice(0, 8)} at ${v.percentage}%`).join(", ");
    const button = element("button", { value: d.id }, "Roll back");
    button.onclick = async () => {
      if (button.textContent === "Roll back") return button.replaceChildren("Confirm");
      try {
        await call(`${path}/deployments`, {
          versions: d.versions,
          annotations: { "workers/message": "Rolled back in the dashboard" },
        });
        say(`Rolled back to ${versions}.`);
        await showDeployments(path);
      } catch (error) {
        say((error as Error).message);
      }
    };
    return [
      new Date(d.created_on).toLocaleString(),
      versions,
      d.author_email,
      d.annotations?.["workers/message"] ?? "",
      i === 0 ? "Live" : button,
    ];
  });
  fill("deployments", ["When", "Versions", "By", "Message", "State"], rows);
}

function log(text: string, bad = false): void {
  const logs = byId("logs");
  const atEnd = logs.scrollTop + logs.clientHeight >= logs.scrollHeight - 4;
  logs.append(element("li", { className: bad ? "bad" : "" }, text));
  while (logs.childElementCount > keptLines) logs.firstElementChild?.remove();
  if (atEnd) logs.scrollTop = logs.scrollHeight;
}

async function follow(path: string, closed: AbortSignal): Promise<void> {
  const { url } = await call<{ url: string }>(`${path}/tails`, {});
  if (closed.aborted) return;
  const socket = new WebSocket(url, "trace-v1");
  closed.onabort = () => socket.close();
  socket.onopen = () => log("Waiting for requests.");
  socket.onclose = () => closed.aborted || log("The connection ended. Open the Worker again for more.", true);
  socket.onmessage = ({ data }) => {
    const { outcome, event, logs, exceptions }: Trace = JSON.parse(data);
    if (event?.request)
      log(`${event.request.method} ${event.request.url} ${event.response?.status ?? outcome}`, outcome !== "ok");
    for (const { level, message } of logs ?? []) {
      log(
        `  ${message.map((part) => (typeof part === "string" ? part : JSON.stringify(part))).join(" ")}`,
        level === "error",
      );
    }
    for (const { name, message } of exceptions ?? []) log(`  ${name}: ${message}`, true);
  };
}

export function openWorker({ key, account, namespace, name }: Worker): void {
  const base = `/client/v4/accounts/${account}/workers`;
  const path = `${namespace ? `${base}/dispatch/namespaces/${encodeURIComponent(namespace)}` : base}/scripts/${name}`;
  const closing = new AbortController();
  dialog.onclose = () => {
    closing.abort();
    [...byId("workers").querySelectorAll("button")].find((button) => button.value === key)?.focus();
  };
  byId("name").textContent = name;
  for (const id of ["logs", "deployments"]) byId(id).replaceChildren();
  say(namespace ? "A Worker in a dispatch namespace has no deployments to go back to." : "");
  dialog.showModal();
  Promise.all([follow(path, closing.signal), namespace || showDeployments(path)]).catch((error) => say(error.message));
}
