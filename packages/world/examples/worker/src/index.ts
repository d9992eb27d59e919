import { getRun, resumeHook, start } from "workflow/api";
import { HookNotFoundError } from "workflow/errors";
import { signup } from "./signup.ts";

export default {
  async fetch(request) {
    const { pathname, searchParams } = new URL(request.url);
    const email = searchParams.get("email") ?? "";
    if (pathname === "/signup") return new Response((await start(signup, [email])).runId);
    if (pathname === "/result") return new Response(await getRun<string>(searchParams.get("run") ?? "").returnValue);
    if (pathname !== "/confirm") return new Response("Try /signup?email=ada@example.com", { status: 404 });
    try {
      await resumeHook(`confirm:${email}`, { name: searchParams.get("name") });
      return new Response("Confirmed");
    } catch (error) {
      if (HookNotFoundError.is(error)) return new Response("Nobody is waiting for that", { status: 404 });
      throw error;
    }
  },
} satisfies ExportedHandler;
