// The parts of the API's answers that several pages show.

export interface Session {
  account_name: string;
  token: { account: string; name: string; operator?: boolean; scopes?: string[]; workers?: string[] };
}

export function allows({ token: { scopes } }: Session, scope: string, write = false): boolean {
  return !scopes || scopes.includes(scope) || (!write && scopes.includes(`${scope}:read`));
}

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

export interface Figure {
  requests?: number;
  errors?: number;
  kills?: number;
  starts?: number;
  cpu_ns?: number;
  code_waits?: number;
  code_wait_ns?: number;
  data_waits?: number;
  data_wait_ns?: number;
  logs_dropped?: number;
  p50_ms?: number;
  p90_ms?: number;
  p99_ms?: number;
}

/** Names a Worker. */
export interface WorkerName {
  account: string;
  namespace?: string;
  name: string;
}

export interface Worker extends WorkerName {
  key: string;
  account_name: string;
  /** Says what it stands for, if it is no Worker of the tenant's. */
  built_in?: string;
  home: string;
  instances: Record<string, number> | null;
  frozen?: Record<string, number>;
  memory_bytes: number;
  last_hour: Figure;
}

export interface Room {
  id: string;
  name: string;
  description: string;
  where: string;
  limit: number;
  status: string;
  event_id: string;
  estimated_queued_users: number;
  estimated_total_active_users: number;
}

export interface Overview {
  nodes: Node[];
  down: string[];
  workers: Worker[];
  worker_count: number;
  last_hour_unknown?: boolean;
  rooms: Room[];
  room_count: number;
  rings: { current: { scheme: string }; next?: { scheme: string }; percent?: number; datacenters?: string[] };
}

export interface Account {
  id: string;
  name: string;
  created: string;
  quota?: { workers?: number; hostnames?: number; memory_percent?: number; storage_bytes?: number };
  fullness?: number;
  suspended?: boolean;
  deletion?: { until: string };
}
