// Reaches the World's authenticated route from Node.

import { lookup } from "node:dns";
import http from "node:http";
import https from "node:https";
import { limits } from "../protocol.ts";
import type { Send } from "./connection.ts";

export interface Access {
  /** The World's URL. The default is WORKFLOW_HEARTH_URL. */
  url?: string;
  /** The default is WORKFLOW_HEARTH_TOKEN. */
  token?: string;
}

const refuse = async (message: string) => ({ status: 400, body: new TextEncoder().encode(message) });

/** A framework makes a World as it builds, so settings that are missing fail only a call. */
export function overHttp({
  url = process.env.WORKFLOW_HEARTH_URL,
  token = process.env.WORKFLOW_HEARTH_TOKEN,
}: Access): { send: Send; close(): void } {
  const base = URL.parse(url?.trim() ?? "");
  if (!base || !/^https?:$/.test(base.protocol) || !token) {
    return {
      send: () => refuse("Set WORKFLOW_HEARTH_URL and WORKFLOW_HEARTH_TOKEN, as `hearth-world install` printed them"),
      close() {},
    };
  }
  const client = base.protocol === "https:" ? https : http;
  const agent = new client.Agent({
    keepAlive: true,
    // Browsers take these names for loopback, and the system may not.
    lookup: (name, options, done) => lookup(name.endsWith(".localhost") ? "127.0.0.1" : name, options, done),
  });
  const send: Send = (method, path, body, signal) =>
    new Promise((resolve, reject) => {
      const headers = { Authorization: `Bearer ${token.trim()}`, ...(body && { "Content-Length": body.length }) };
      const request = client.request(
        base,
        { method, path, headers, agent, signal, timeout: limits.longPollMs + 15_000 },
        (response) => {
          const parts: Buffer[] = [];
          response.on("data", (part) => parts.push(part)).on("error", reject);
          response.on("end", () => {
            const whole = Buffer.concat(parts);
            resolve({
              status: response.statusCode ?? 502,
              body: new Uint8Array(whole.buffer, whole.byteOffset, whole.length),
            });
          });
        },
      );
      request
        .on("timeout", () => request.destroy(new Error("no answer came in time")))
        .on("error", reject)
        .end(body);
    });
  return { send, close: () => agent.destroy() };
}
