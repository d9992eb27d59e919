// Puts the invocation's handle on what a Worker fetches, and turns what the
// node could not do into an exception.

import { isInObject, keepObjectUntil } from "./expiry";
import { current } from "./invocation";
import { fromHeader, NativeRequest, wrapMethod } from "./natives";
import { noteOutgoing } from "./websockets";

const errors: Record<string, ErrorConstructor> = { TypeError, RangeError, SyntaxError, ReferenceError };

/** Sends a request to the node. to names a binding, and is empty for the global fetch. */
export async function send(
  fetcher: Pick<Fetcher, "fetch">,
  to: string,
  input: RequestInfo | URL,
  init?: RequestInit,
): Promise<Response> {
  return await sendCopy(fetcher, to, new NativeRequest(input, init), init?.encodeResponseBody);
}

/** Is send for a request that Worker code does not hold. A copy has lost encodeResponseBody. */
export async function sendCopy(
  fetcher: Pick<Fetcher, "fetch">,
  to: string,
  request: Request,
  encodeResponseBody?: RequestInit["encodeResponseBody"],
): Promise<Response> {
  request.headers.set("Hearth-Ticket", `${current()?.handle ?? "-"} ${to}`);
  const response = await fetcher.fetch(request, encodeResponseBody && { encodeResponseBody });
  const thrown = response.headers.get("Hearth-Throw");
  if (thrown === null) return response;
  const { name, message, ...fields } = fromHeader<Error>(thrown);
  throw Object.assign(new (Object.hasOwn(errors, name) ? errors[name] : Error)(message), fields);
}

export function tagFetches(): void {
  wrapMethod(globalThis, "fetch", (native, self, args) => {
    const response =
      current() && args.length > 0
        ? send({ fetch: native.bind(self) as Fetcher["fetch"] }, "", args[0] as RequestInfo, args[1] as RequestInit)
        : (Reflect.apply(native, self, args) as Promise<Response>);
    return isInObject() ? keepObjectUntil(response).then(noteOutgoing) : response;
  });
}

/** The handle tells the node in which zone the invocation runs, and so whose cache it uses. */
export function tagCacheCalls(): void {
  for (const method of ["match", "put", "delete"]) {
    wrapMethod(Cache.prototype, method, (native, self, args) => {
      const handle = current()?.handle;
      return Reflect.apply(native, self, handle && args.length > 0 ? args.with(0, tagged(args[0], handle)) : args);
    });
  }
}

/** Copies a cache's key, and leaves its body alone. A key that is not valid is left for workerd to refuse. */
function tagged(key: unknown, handle: string): unknown {
  try {
    const request =
      key instanceof NativeRequest
        ? new NativeRequest(key.url, { method: key.method, headers: key.headers, cf: key.cf })
        : new NativeRequest(key as string);
    request.headers.set("Hearth-Ticket", handle);
    return request;
  } catch {
    return key;
  }
}
