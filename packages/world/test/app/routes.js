import { getRun, resumeHook, start } from "workflow/api";

// The routes by which tests and benchmarks drive the app, as a Worker and on Node.
export async function route(request, workflows) {
  const [, action, name] = new URL(request.url).pathname.split("/");
  try {
    if (action === "start") return Response.json((await start(workflows[name], await request.json())).runId);
    if (action === "result") return Response.json((await getRun(name).returnValue) ?? null);
    if (action === "resume") return Response.json((await resumeHook(name, await request.json())).runId);
    if (action === "bytes") return new Response(getRun(name).getReadable());
    if (action === "first") return Response.json((await getRun(name).getReadable().getReader().read()).value);
    if (action !== "said") return new Response(null, { status: 404 });
    const said = [];
    for await (const text of getRun(name).getReadable()) said.push(text);
    return Response.json(said);
  } catch (error) {
    return new Response(`${error.name}: ${error.message}`, { status: 500 });
  }
}
