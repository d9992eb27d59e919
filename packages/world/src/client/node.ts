// The World for an app on Node: WORKFLOW_TARGET_WORLD=@hearth-workers/world

import type { World } from "@workflow/world";
import type { Lanes } from "./connection.ts";
import { type Access, overHttp } from "./http.ts";
import { assemble } from "./world.ts";

export interface Options extends Access {
  /** Where the World reaches this app. The default is WORKFLOW_HEARTH_APP_URL, or else localhost and PORT. */
  appUrl?: string;
  /** Where the World reaches the app's latest release. The default is WORKFLOW_HEARTH_LATEST_URL, or else appUrl. */
  latestUrl?: string;
  /** Whether payloads are encrypted. They are unless WORKFLOW_HEARTH_ENCRYPT is 0. */
  encrypt?: boolean;
}

function urlFrom(option: string | undefined, variable: string): string | undefined {
  const url = option ?? (process.env[variable]?.trim() || undefined);
  if (url !== undefined && !(/^https?:\/\//.test(url) && URL.canParse(url)))
    throw new Error(`${variable} must be a URL that begins with http:// or https://`);
  return url;
}

export function createWorld(options: Options = {}): World {
  const { send, close } = overHttp(options);
  const lanes: Lanes = new Map();
  const deployment = () =>
    urlFrom(options.appUrl, "WORKFLOW_HEARTH_APP_URL") ?? `http://localhost:${process.env.PORT ?? 3000}`;
  const world = assemble({
    send,
    lanes: () => lanes,
    deployment,
    latest: async () => urlFrom(options.latestUrl, "WORKFLOW_HEARTH_LATEST_URL") ?? deployment(),
    immutable: false,
    encrypt: options.encrypt ?? process.env.WORKFLOW_HEARTH_ENCRYPT !== "0",
  });
  return { ...world, close: async () => close() };
}
