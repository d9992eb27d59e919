// Puts the invocation's handle on what a Worker fetches, and turns what the
// node could not do into an exception.

import { current } from "./invocation";
import { fromHeader, NativeRequest, wrapMethod } from "./natives";

const errors: Record<string, ErrorConstructor> = { TypeError, RangeError, SyntaxError, ReferenceError };

/** Sends a request to the node. to names a binding, and is empty for the global fetch. */
export async function send(
  fetcher: Pick<Fetcher, "fetch">,
  to: string,
  input: RequestInfo | URL,
  init?: RequestInit,
): Promise<Response> {
  const request = new NativeRequest(input, init);
  request.headers.set("Hearth-Ticket", `${current()?.handle ?? "-"} ${to}`);
  const response = await fetcher.fetch(request);
  const thrown = response.headers.get("Hearth-Throw");
  if (thrown === null) return response;
  const { name, message, overloaded } = fromHeader<Error & { overloaded?: true }>(thrown);
  const error = new (Object.hasOwn(errors, name) ? errors[name] : Error)(message);
  throw overloaded ? Object.assign(error, { overloaded }) : error;
}

export function tagFetches(): void {
  wrapMethod(globalThis, "fetch", (native, self, args) => {
    if (!current() || args.length === 0) return Reflect.apply(native, self, args);
    const fetcher = { fetch: native.bind(self) as Fetcher["fetch"] };
    return send(fetcher, "", args[0] as RequestInfo, args[1] as RequestInit);
  });
}
