// The entrypoint for a visitor's request that needs no invocation. It only logs what the Worker throws.
import { logUncaught } from "./invocation";
import { type Members, NativePromise } from "./natives";
import { Receiver } from "./receiver";

export function visitors(main: Members): ExportedHandler<object> {
  return {
    fetch(request, env, ctx) {
      const fail = (error: unknown): never => {
        logUncaught(error, "fetch", request);
        throw error;
      };
      try {
        const response = new Receiver(main, "default", env, ctx).handle("fetch", request) as Response;
        return response instanceof NativePromise ? response.catch(fail) : response;
      } catch (error) {
        return fail(error);
      }
    },
  };
}
