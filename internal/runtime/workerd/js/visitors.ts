// The entrypoint for a visitor's request that needs no invocation. It only serves the Worker's logs.
import { logUncaught } from "./invocation";
import { type Members, NativePromise } from "./natives";
import { Receiver } from "./receiver";
import { isObserved, owning } from "./records";
import { markSocket } from "./websockets";

export function visitors(main: Members): ExportedHandler<object> {
  // Reading a module's exports is slow, and workerd too reads this one only once.
  const exported = { default: main.default };
  return {
    fetch(request, env, ctx) {
      try {
        const handle = () => new Receiver(exported, "default", env, ctx).handle("fetch", request) as Response;
        const response = isObserved ? owning(request, handle) : handle();
        return response instanceof NativePromise
          ? response.then(markSocket, (error) => fail(error, request))
          : response;
      } catch (error) {
        return fail(error, request);
      }
    },
  };
}

function fail(error: unknown, request: Request): never {
  logUncaught(error, { handler: "fetch", request });
  throw error;
}
