// What a process knows of its own Worker: its classes, its Workflows, its ctx.exports and the key of its grants.

import entrypoints from "cloudflare-internal:workers";
import { services } from "./bindings";
import { exchangeBy, originals } from "./carry";
import { withStandIns } from "./classes";
import { type Destination, Issuer } from "./grants";
import type { Members, Method } from "./natives";
import { idOf, namespaces, type Reach, route, withinGroup } from "./objects";
import { destinations, reroute } from "./stubs";
import { isJSON } from "./values";

/** What ownBinding in bindings.go gives. It also has a member for each class and each Workflow. */
interface Own extends Reach, Members {
  worker: string;
  key: string;
  /** The binding by which the node knows each class, by the class's name. */
  classes: Record<string, string>;
  /** In a host, the namespace in which the node has it look for an object. */
  probed: DurableObjectNamespace;
}

export let own: Own;
let exported: Members = {};

export function describeOwn(inner: Own): object {
  own = inner;
  for (const name of Object.values(own.classes)) route(own[name] as DurableObjectNamespace, reachOf(name));
  const issuer = new Issuer(own.worker, own.key);
  exchangeBy({
    grantFor(stub) {
      const destination = destinations.get(stub);
      return destination && issuer.seal(destination);
    },
    stubFor: (grant) => stubFor(issuer.open(grant)),
  });
  return {};
}

/** Returns what a host's entry module exports in a class's place. */
export const withRecords = (main: Members, entrypoint: string): unknown =>
  withStandIns(main, entrypoint, (className, id, request) =>
    withinGroup(own[own.classes[className]] as DurableObjectNamespace, id).fetch(request),
  );

const reachOf = (name: string): Reach => ({ node: own.node, name, isHere: own.isHere, hints: own.hints });

/** Prefers a stub that workerd made, since only such a stub can also be given to workerd. */
function stubFor(destination: Destination): object {
  const { binding = "", object, name, props } = destination;
  const namespace = namespaces.get(binding);
  if (namespace && object) return namespace.get(idOf(namespace, object, name));
  const entrypoint = destination.exported !== undefined && exported[destination.exported];
  if (entrypoint) return (entrypoint as Method)({ props }) as object;
  return services.get(binding) ?? reroute(own.node, destination);
}

/** Makes ctx.exports give stubs that reach their objects, and that can be passed to another process. */
export function routeExports(exports: Members): void {
  exported = exports;
  for (const [name, value] of Object.entries(exports)) {
    if (Object.hasOwn(own.classes, name)) route(value as DurableObjectNamespace, reachOf(own.classes[name]));
    else if (value instanceof entrypoints.ServiceStub) exports[name] = notingProps(name, value as Members & Method);
  }
  // workerd does not know which classes are Workflows.
  for (const name of Object.keys(own)) {
    if (name.startsWith("export:")) exports[name.slice("export:".length)] = own[name];
  }
}

/** workerd does not take a Proxy for a stub, as it does an object that inherits from one. */
function notingProps(name: string, entrypoint: Members & Method): object {
  const make = (...args: unknown[]) => {
    const stub = entrypoint(...args) as object;
    const props = (args[0] as { props?: unknown } | undefined)?.props ?? {};
    if (isJSON(props)) destinations.set(stub, { exported: name, props: structuredClone(props) });
    return stub;
  };
  // A bound function prints as native code.
  const standIn = make.bind(undefined);
  Reflect.deleteProperty(standIn, "name");
  Reflect.deleteProperty(standIn, "length");
  originals.set(standIn, entrypoint);
  // Its methods work only on the stub itself.
  const methods = Object.create(entrypoint);
  for (const member of Object.getOwnPropertyNames(entrypoints.ServiceStub.prototype)) {
    const method = entrypoint[member] as Method;
    if (member !== "constructor")
      Object.defineProperty(methods, member, { value: method.bind(entrypoint), writable: true });
  }
  return Object.setPrototypeOf(standIn, methods);
}
