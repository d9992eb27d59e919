// The API, and the parts of its answers that the page shows.

export interface Node {
  name: string;
  datacenter: string;
  state: string;
  share: number;
  version?: string;
  started: string;
  memory_budget_bytes: number;
  counters?: Record<string, number>;
}

export interface Worker {
  key: string;
  name: string;
  account: string;
  account_name: string;
  namespace?: string;
  storage?: boolean;
  home: string;
  instances: Record<string, number> | null;
  frozen?: Record<string, number>;
  memory_bytes: number;
  start_ns: number;
  requests: number;
  waited: number;
  errors: number;
}

export interface Room {
  id: string;
  name: string;
  description: string;
  where: string;
  limit: number;
  status: string;
  estimated_queued_users: number;
  estimated_total_active_users: number;
}

export interface Overview {
  nodes: Node[];
  workers: Worker[];
  worker_count: number;
  rooms: Room[];
  rings: { current: { scheme: string }; next?: { scheme: string }; percent?: number; datacenters?: string[] };
}

export class Refused extends Error {
  constructor(
    message: string,
    readonly status: number,
  ) {
    super(message);
  }
}

export async function call<T>(path: string, body?: object): Promise<T> {
  const headers = { Authorization: `Bearer ${sessionStorage.token}` };
  const response = await fetch(path, {
    headers,
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(60_000),
  });
  const { result, errors } = await response.json();
  if (!response.ok) throw new Refused(errors[0].message, response.status);
  return result;
}
