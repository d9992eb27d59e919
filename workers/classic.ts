// Runs before a Worker that is written in service-worker syntax. Such a Worker
// has one entrypoint, so the node's questions are told apart by a header that
// no visitor can send.

import { countWaitUntil, report } from "./background";

countWaitUntil(ExtendableEvent.prototype);

const handlers = new Set<string>();
const listen = globalThis.addEventListener.bind(globalThis);

listen("fetch", (event) => {
  if (event.request.headers.has("Hearth-Control")) {
    event.stopImmediatePropagation();
    event.respondWith(report([...handlers]));
  }
});

globalThis.addEventListener = (type, handler, options) => {
  if (/^(fetch|scheduled|queue|email|tail)$/.test(type)) handlers.add(type);
  listen(type, handler, options);
};
