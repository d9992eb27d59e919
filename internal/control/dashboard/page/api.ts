// Calls of the API.

/** An error whose message is for the user, as the node's own are. */
export class Refused extends Error {
  constructor(
    message: string,
    readonly status: number,
  ) {
    super(message);
  }
}

export interface Reply<T> {
  result: T;
  result_info?: { cursor?: string; total_count?: number; delimited?: string[] };
}

/** Joins a path, with each of the values escaped. */
export const path = (parts: TemplateStringsArray, ...values: (string | number)[]): string =>
  String.raw(parts, ...values.map(encodeURIComponent));

/** Returns a query without its empty values. */
export function query(values: Record<string, string | number | undefined>): string {
  const given = Object.entries(values).filter(([, value]) => value);
  return given.length > 0 ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

export const cloudflare = (account: string) => path`/client/v4/accounts/${account}`;

/** Throws Refused for the node's own error. Any other error, such as a proxy's page, means that the node has not answered. */
export async function send(url: string, init: RequestInit = {}): Promise<Response> {
  const headers = { ...init.headers, Authorization: `Bearer ${sessionStorage.token}` };
  const response = await fetch(url, { ...init, headers, cache: "no-store" });
  if (response.ok) return response;
  const { errors } = await response.json();
  if (response.status === 401) dispatchEvent(new Event("refused"));
  throw new Refused(errors[0].message, response.status);
}

export const reasonOf = (error: unknown): string =>
  error instanceof Refused ? error.message : "The node does not answer.";

/** Reports whether the call has had no effect, and would be refused again. */
export const isFinal = (error: unknown): boolean =>
  error instanceof Refused && error.status < 500 && error.status !== 429;

/** Asks for a change. The node refuses the request if the browser sends it a second time. */
export async function change<T>(method: string, url: string, body?: object): Promise<T> {
  const headers = { "Hearth-Once": crypto.getRandomValues(new Uint32Array(4)).join("-") };
  try {
    const reply: Reply<T> = await (await send(url, { method, headers, body: JSON.stringify(body) })).json();
    return reply.result;
  } catch (error) {
    if (error instanceof Refused && error.status < 500) throw error;
    const cause = error instanceof Refused ? `The node says: ${error.message}. So` : "The answer was lost, so";
    throw new Refused(`${cause} this may have run. Look before you send it again.`, 0);
  }
}
