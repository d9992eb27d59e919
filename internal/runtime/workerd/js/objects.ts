// Durable Object bindings. A Worker's own classes are workerd's own bindings. A
// call to another Worker's class, or with a location hint, goes through the node.

import { type Inner, reroute } from "./bindings";
import { type Members, wrapMethod } from "./natives";
import { pausable } from "./pause";

interface Objects extends Inner {
  objects: DurableObjectNamespace;
  hints?: boolean;
}

/** The namespaces whose calls go through the node: all of them, or else those with a location hint. */
const routed = new WeakMap<object, Inner & { always: boolean }>();
let isWrapped = false;

/** All namespaces share their methods, so any one of them will do. */
function wrapNamespaces(namespace: object): void {
  if (isWrapped) return;
  isWrapped = true;
  for (const method of ["get", "getByName"]) {
    wrapMethod(namespace, method, (native, self, args) => {
      const newStub = () => Reflect.apply(native, self, args) as Members;
      const route = routed.get(self as object);
      const hint = (args[1] as DurableObjectNamespaceGetDurableObjectOptions | undefined)?.locationHint;
      if (!route || !(route.always || hint)) return pausable(newStub);
      const stub = newStub();
      const id = stub.id as DurableObjectId;
      return reroute(stub, route.node, { binding: route.name, object: { id: id.toString(), name: id.name }, hint });
    });
  }
}

export function foreignObjects({ objects, node, name }: Objects): DurableObjectNamespace {
  wrapNamespaces(objects);
  routed.set(objects, { node, name, always: true });
  return objects;
}

export function ownObjects({ objects, node, name, hints }: Objects): DurableObjectNamespace {
  // An object that is not running starts where it is first called.
  if (hints) routed.set(objects, { node, name, always: false });
  return objects;
}

/** The Worker's classes and Workflows, for calls from elsewhere. */
export const exposed: Members = {};

export function expose(inner: Members): object {
  Object.assign(exposed, inner);
  const anyClass = Object.keys(inner).find((name) => name.startsWith("class:"));
  if (anyClass) wrapNamespaces(inner[anyClass] as object);
  return {};
}
