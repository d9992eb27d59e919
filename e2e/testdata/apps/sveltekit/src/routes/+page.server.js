import { env } from "cloudflare:workers";

export const load = async ({ request }) => ({ note: await env.NOTES.get("note"), country: request.cf.country });

export const actions = {
  async default({ request }) {
    await env.NOTES.put("note", (await request.formData()).get("note"));
  },
};
