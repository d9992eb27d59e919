// A Worker that uses the real drivers over Hyperdrive.

import { createConnection } from "mysql2/promise";
import pg from "pg";

async function postgres({ connectionString }, sql, values) {
  const client = new pg.Client({ connectionString });
  await client.connect();
  try {
    return (await client.query(sql, values)).rows;
  } finally {
    await client.end();
  }
}

async function mysql({ host, port, user, password, database }, sql, values) {
  const connection = await createConnection({ host, port, user, password, database, disableEval: true });
  try {
    return (await (values ? connection.execute(sql, values) : connection.query(sql)))[0];
  } finally {
    await connection.end();
  }
}

export default {
  async fetch(request, env) {
    if (request.method === "GET") return Response.json(env.DB);
    const { sql, values, host = env.DB.host } = await request.json();
    const binding = { ...env.DB, host, connectionString: env.DB.connectionString.replace(env.DB.host, host) };
    const query = binding.connectionString.startsWith("mysql:") ? mysql : postgres;
    return Response.json(await query(binding, sql, values).catch((error) => `failed: ${error.message}`));
  },
};
