import { DurableObject } from "cloudflare:workers";
import * as Sentry from "@sentry/cloudflare";

const options = (env) => ({ dsn: env.DSN, tracesSampleRate: 1 });

class PlainThing extends DurableObject {
  async count() {
    const count = ((await this.ctx.storage.get("count")) ?? 0) + 1;
    await this.ctx.storage.put("count", count);
    return count;
  }

  fetch(request) {
    throw new Error(`an object failed at ${new URL(request.url).search}`);
  }
}

export const Thing = Sentry.instrumentDurableObjectWithSentry(options, PlainThing);

export default Sentry.withSentry(options, {
  async fetch(request, env) {
    const { pathname, search } = new URL(request.url);
    const thing = env.THINGS.getByName("one");
    if (pathname === "/worker") throw new Error(`a Worker failed at ${search}`);
    if (pathname === "/object") return thing.fetch(request);
    if (pathname === "/count") return new Response(await thing.count());
    await env.NOTES.put("count", await (await env.SELF.fetch("http://self/count")).text());
    return new Response(await env.NOTES.get("count"));
  },
});
