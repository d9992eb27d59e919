export class Thing {
  fetch() {
    return new Response("thing");
  }
}

export default {
  async fetch(request, env) {
    await env.JOBS.send("a job");
    await env.FILES.put("a", "a file");
    const parts = [
      env.WORD,
      await env.NOTES.get("note"),
      await env.DB.prepare("SELECT 7 AS n").first("n"),
      (await env.FILES.list()).objects.length,
      await (await env.THINGS.getByName("one").fetch(request)).text(),
    ];
    return new Response(parts.join());
  },
  queue() {},
  scheduled() {},
};
