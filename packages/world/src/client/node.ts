// The World for an app on Node: WORKFLOW_TARGET_WORLD=@hearth-workers/world

import type { World } from "@workflow/world";
import type { Lanes } from "./connection.ts";
import { type Access, overHttp } from "./http.ts";
import { assemble } from "./world.ts";

export interface Options extends Access {
  /** Where the World reaches this app. The default is WORKFLOW_HEARTH_APP_URL, or else localhost and PORT. */
  appUrl?: string;
  /** Whether payloads are encrypted. They are unless WORKFLOW_HEARTH_ENCRYPT is 0. */
  encrypt?: boolean;
}

export function createWorld(options: Options = {}): World {
  const { send, close } = overHttp(options);
  const lanes: Lanes = new Map();
  const world = assemble({
    send,
    lanes: () => lanes,
    deployment() {
      const url =
        options.appUrl ??
        (process.env.WORKFLOW_HEARTH_APP_URL?.trim() || `http://localhost:${process.env.PORT ?? 3000}`);
      if (!/^https?:\/\//.test(url) || !URL.canParse(url))
        throw new Error("WORKFLOW_HEARTH_APP_URL must be a URL that begins with http:// or https://");
      return url;
    },
    immutable: false,
    encrypt: options.encrypt ?? process.env.WORKFLOW_HEARTH_ENCRYPT !== "0",
  });
  return { ...world, close: async () => close() };
}
