import { Hono } from "hono";

const app = new Hono();

app.get("/", (c) => c.text("Hello from Hono\n"));

app.get("/notes/:id{[0-9]+}", (c) => {
  const id = Number(c.req.param("id"));
  return c.json({ id, title: `Note ${id}` });
});

app.post("/words", async (c) => {
  const words = (await c.req.text()).split(/\s+/).filter(Boolean);
  return c.json({ words: words.length });
});

export default app;
