// Passes the node's calls to a host's Durable Objects and Workflows.

import { arrived, awaitsHeader, callHeader, hasArrived } from "./arrivals";
import { pack, packFailure, unpack } from "./carry";
import { NativePromise, NativeResponse } from "./natives";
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

/**
 * The object may run in another host, and must then answer for itself. Its answer waits for its
 * writes to be stored, so an arrival in this host is watched for meanwhile.
 */
async function awaitArrival(hosted: Hosted, question: Request, call: string): Promise<Response> {
  question.headers.set(awaitsHeader, call);
  let answer: Promise<Response> | undefined;
  for (let pause = 1; !hasArrived(call); pause++) {
    answer ??= routeTo(hosted).fetch(question);
    const response = await NativePromise.race([answer, scheduler.wait(pause)]);
    if (response) return response;
  }
  return new NativeResponse(null, { status: arrived });
}

/** May change the request's headers. */
export function fetchHosted(hosted: Hosted, request: Request): Response | Promise<Response> {
  if (!hosted.object) return (find(hosted) as Fetcher).fetch(request);
  const { call, awaits } = hosted.object;
  if (awaits) return awaitArrival(hosted, request, awaits);
  if (call) request.headers.set(callHeader, call);
  return routeTo(hosted).fetch(request);
}

/** Takes and gives packed values. An object unpacks them itself. */
export function callHosted(hosted: Hosted, path: string[], args?: unknown[]): unknown {
  if (!hosted.object) return pack(follow(find(hosted) as object, false, path, unpack(args) as unknown[] | undefined));
  return routeTo(hosted).call(path, args).catch(packFailure);
}
