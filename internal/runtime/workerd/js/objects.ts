// Durable Object bindings. A Worker's own classes are workerd's own bindings. A
// call to another Worker's class, or with a location hint, goes through the node.

import { type Inner, stub } from "./bindings";
import type { Members } from "./natives";
import { makeStubsPausable } from "./pause";

interface Objects extends Inner {
  objects: DurableObjectNamespace;
  hints?: boolean;
}

type Get = (id: DurableObjectId, options?: DurableObjectNamespaceGetDurableObjectOptions) => unknown;

function remote({ node, name }: Inner, id: DurableObjectId, hint?: string): unknown {
  return stub(node, { binding: name, object: { id: id.toString(), name: id.name }, hint }, { id, name: id.name });
}

function withGet(objects: DurableObjectNamespace, get: Get): DurableObjectNamespace {
  const getByName = (name: string, options?: Parameters<Get>[1]) => get(objects.idFromName(name), options);
  return Object.defineProperties(objects, { get: { value: get }, getByName: { value: getByName } });
}

export function foreignObjects(inner: Objects): DurableObjectNamespace {
  const check = inner.objects.idFromString.bind(inner.objects);
  return withGet(inner.objects, (id, options) => {
    check(id.toString());
    return remote(inner, id, options?.locationHint);
  });
}

export function ownObjects(inner: Objects): DurableObjectNamespace {
  if (!inner.hints) return inner.objects;
  const native: Get = (id, options) => Object.getPrototypeOf(inner.objects).get.call(inner.objects, id, options);
  // An object that is not running starts where it is first called.
  return withGet(inner.objects, (id, options) =>
    options?.locationHint ? remote(inner, id, options.locationHint) : native(id, options),
  );
}

/** The Worker's classes and Workflows, for calls from elsewhere. */
export const exposed: Members = {};

export function expose(inner: Members): object {
  Object.assign(exposed, inner);
  const anyClass = Object.keys(inner).find((name) => name.startsWith("class:"));
  if (anyClass) makeStubsPausable(inner[anyClass] as object);
  return {};
}
