// Passes the node's calls to a host's Durable Objects and Workflows.

import { arrived, awaitsHeader, callHeader, hasArrived } from "./arrivals";
import { pack, packFailure, unpack } from "./carry";
import { NativeResponse } from "./natives";
import { idOf, withinGroup } from "./objects";
import { own } from "./own";
import { follow } from "./receiver";
import type { Route } from "./stubs";

/** The part of an invocation's description that says which object or Workflow is called. */
export interface Hosted {
  entrypoint?: string;
  object?: { id: string; name?: string; call?: string; awaits?: string };
}

function find({ entrypoint = "" }: Hosted): unknown {
  if (!own[entrypoint]) throw new Error("The class is moving to another Worker. Try again.");
  return own[entrypoint];
}

function routeTo(hosted: Hosted): Route {
  const namespace = find(hosted) as DurableObjectNamespace;
  const { id = "", name, call } = hosted.object ?? {};
  return withinGroup(namespace, idOf(namespace, id, name), call);
}

/** May change the request's headers. */
export function fetchHosted(hosted: Hosted, request: Request): Response | Promise<Response> {
  if (!hosted.object) return (find(hosted) as Fetcher).fetch(request);
  const { call, awaits } = hosted.object;
  if (awaits && hasArrived(awaits)) return new NativeResponse(null, { status: arrived });
  // The object may still be opening, or run in another host. It then answers for itself.
  if (awaits) request.headers.set(awaitsHeader, awaits);
  if (call) request.headers.set(callHeader, call);
  return routeTo(hosted).fetch(request);
}

/** Takes and gives packed values. An object unpacks them itself. */
export function callHosted(hosted: Hosted, path: string[], args?: unknown[]): unknown {
  if (!hosted.object) return pack(follow(find(hosted) as object, false, path, unpack(args) as unknown[] | undefined));
  return routeTo(hosted).call(path, args).catch(packFailure);
}
