// Stock wrangler, as the app has it installed, and the API that it is pointed at.

import { spawn } from "node:child_process";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";

function find(name: string): string {
  try {
    return createRequire(join(process.cwd(), "package.json")).resolve(name);
  } catch {
    throw new Error("wrangler is not installed here. Run: npm install --save-dev wrangler");
  }
}

/** Runs wrangler with its output on standard error, which leaves standard output to this command. */
export function wrangler(args: string[], input = ""): Promise<void> {
  const child = spawn(process.execPath, [join(dirname(find("wrangler/package.json")), "bin", "wrangler.js"), ...args], {
    stdio: ["pipe", 2, 2],
  });
  child.stdin?.end(input);
  return new Promise((resolve, reject) => {
    child
      .on("error", reject)
      .on("exit", (code) => (code === 0 ? resolve() : reject(new Error(`wrangler ${args[0]} failed`))));
  });
}

/** The name of the Worker that wrangler would deploy with these arguments. */
export async function appName(options: { config?: string; env?: string; name?: string }): Promise<string> {
  const { unstable_readConfig } = await import(pathToFileURL(find("wrangler")).href);
  const name = options.name ?? unstable_readConfig(options, { hideWarnings: true }).name;
  if (!name) throw new Error('wrangler\'s config needs a "name"');
  return name;
}

/** Returns undefined for what does not exist. */
export async function api<T>(method: string, path: string, body?: object): Promise<T | undefined> {
  const { CLOUDFLARE_API_BASE_URL: base, CLOUDFLARE_API_TOKEN: token, CLOUDFLARE_ACCOUNT_ID: account } = process.env;
  if (!base || !token || !account) throw new Error('Point this at a node first, as for wrangler: eval "$(hearth env)"');
  const isForm = body instanceof FormData;
  const headers = { Authorization: `Bearer ${token}`, ...(!isForm && { "Content-Type": "application/json" }) };
  const response = await fetch(`${base}/accounts/${account}/${path}`, {
    method,
    headers,
    body: isForm ? body : body && JSON.stringify(body),
  });
  const answer = (await response.json()) as { result: T; errors?: { message: string }[] };
  if (response.status === 404) return undefined;
  if (!response.ok) throw new Error(`${method} ${path}: ${answer.errors?.[0]?.message ?? response.status}`);
  return answer.result;
}
