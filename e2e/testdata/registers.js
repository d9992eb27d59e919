// Registers in Durable Objects and in D1. Each keeps every value that it has had.
import { DurableObject } from "cloudflare:workers";

const schema = "CREATE TABLE IF NOT EXISTS writes (version INTEGER PRIMARY KEY, value INTEGER)";
const statements = {
  write: "INSERT INTO writes (value) VALUES (?) RETURNING version, value",
  // This one is answered as a write is, and keeps nothing.
  drop: "SELECT coalesce(max(version), 0) + 1 AS version, ? AS value FROM writes",
  read: "SELECT version, value FROM writes WHERE ? IS NOT NULL ORDER BY version DESC LIMIT 1",
  all: "SELECT version, value FROM writes WHERE ? IS NOT NULL ORDER BY version",
};

export class Register extends DurableObject {
  run(operation, value) {
    this.ctx.storage.sql.exec(schema);
    return this.ctx.storage.sql.exec(statements[operation], value).toArray();
  }
  async fetch(request) {
    return Response.json(this.run(...(await request.json())));
  }
}

export default {
  async fetch(request, env) {
    const [, register, operation, text] = new URL(request.url).pathname.split("/");
    if (register === "plain") return new Response("plain");
    const value = Number(text);
    if (register.startsWith("D")) {
      const db = env[register];
      return db.batch([db.prepare(schema), db.prepare(statements[operation]).bind(value)]).then(
        (answers) => Response.json(answers[1].results),
        (error) => new Response(error.message, { status: 500 }),
      );
    }
    const object = env.REGISTERS.getByName(register);
    if (value % 2) return Response.json(await object.run(operation, value));
    return object.fetch("http://object/", { method: "POST", body: JSON.stringify([operation, value]) });
  },
};
