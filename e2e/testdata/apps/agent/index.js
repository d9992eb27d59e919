import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { Agent, getAgentByName, routeAgentRequest } from "agents";
import { McpAgent } from "agents/mcp";
import { z } from "zod";

export class Counter extends Agent {
  initialState = { count: 0 };

  add(amount) {
    this.setState({ count: this.state.count + amount });
    return this.state.count;
  }

  async onRequest(request) {
    if (request.method === "POST") await this.schedule(1, "add", 100);
    return Response.json(this.state);
  }

  onMessage(_connection, message) {
    this.add(Number(message));
  }
}

export class Tools extends McpAgent {
  server = new McpServer({ name: "tools", version: "1.0.0" });

  init() {
    this.server.registerTool("add", { inputSchema: { amount: z.number() } }, async ({ amount }) => {
      const counter = await getAgentByName(this.env.Counter, "shared");
      return { content: [{ type: "text", text: `now ${await counter.add(amount)}` }] };
    });
  }
}

export default {
  async fetch(request, env, ctx) {
    return (await routeAgentRequest(request, env)) ?? Tools.serve("/mcp").fetch(request, env, ctx);
  },
};
