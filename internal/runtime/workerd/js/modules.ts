// Runs before a Worker's main module, in its isolate.
import entrypoints from "cloudflare-internal:workers";
import { countWaitUntil, traceConsole } from "./invocation";
import { tagCacheCalls, tagFetches } from "./outgoing";
import { tagSockets } from "./sockets";
import { carryIntoWebSockets, watchAccepts, watchNewWebSockets } from "./websockets";

export { analytics_engine, caller, dispatch_namespace, ratelimit, secrets_store_secret, service } from "./bindings";
export { classic } from "./classic";
export { control, hideOwnBinding, park } from "./control";
export { objects, proxyClass } from "./objects";
export { describeOwn, withRecords } from "./own";
export { observe } from "./records";
export { shim } from "./shim";
export { visitors } from "./visitors";

// V8 names this class for the way in which it is first reached. Libraries know it as Fetcher, from a binding.
Object.defineProperty(entrypoints.ServiceStub, "name", { value: "Fetcher" });
// cloudflare:workers binds its waitUntil from here when it is first imported.
countWaitUntil(entrypoints);
traceConsole();
tagFetches();
tagCacheCalls();
tagSockets();
carryIntoWebSockets();
watchAccepts();
watchNewWebSockets();
