// The JavaScript that Cloudflare's SDK for Python imports from the runtime.

import * as sockets from "cloudflare:sockets";
import * as workers from "cloudflare:workers";
import type { Parts, Settings } from "./parts";
import type { API } from "./pyodide";
import { schedule } from "./schedule";

type WaitUntil = (work: Promise<unknown>) => void;

/** Pyodide destroys an argument when the call returns, and a coroutine must outlast that. Awaiting the copy destroys that. */
const keeping =
  (api: API, waitUntil: WaitUntil): WaitUntil =>
  (work) =>
    waitUntil(api.isPyProxy(work) ? work.copy().then() : work);

export interface JavaScriptModules {
  _pyodide_entrypoint_helper: object;
  _cloudflare_compat_flags: object;
  /** For Hearth's own Python. draws counts the times that the interpreter has taken random bytes. */
  _hearth_js: { schedule: typeof schedule; draws: number };
}

export function newModules(api: () => API, parts: Parts, settings: Settings): JavaScriptModules {
  const patched = new WeakSet<object>();
  const waitUntil: WaitUntil = (work) => keeping(api(), workers.waitUntil)(work);
  return {
    _pyodide_entrypoint_helper: {
      cloudflareWorkersModule: { ...workers, waitUntil },
      cloudflareSocketsModule: { ...sockets },
      doAnImport: parts.importModule,
      // A subclass's constructor passes on what the SDK has wrapped already.
      patchWaitUntil(ctx?: { waitUntil?: WaitUntil }) {
        if (api().isPyProxy(ctx) || !ctx?.waitUntil || patched.has(ctx)) return;
        patched.add(ctx);
        ctx.waitUntil = keeping(api(), ctx.waitUntil.bind(ctx));
      },
    },
    _cloudflare_compat_flags: { ...Cloudflare.compatibilityFlags, ...settings.flags },
    _hearth_js: { schedule, draws: 0 },
  };
}
