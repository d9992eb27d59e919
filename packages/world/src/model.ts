// The World's model: a run has a log of events, and the steps, hooks and waits that those made.
// The SDK names these fields, and they are stored under the same names. Users' values (inputs,
// outputs, errors) are not among them: those are payloads, which the World keeps and never reads.

export type Status = "pending" | "running" | "completed" | "failed" | "cancelled";

export const isFinished = (status: Status | undefined) =>
  status === "completed" || status === "failed" || status === "cancelled";

export interface AttributeChange {
  key: string;
  /** null removes the attribute. */
  value: string | null;
}

/** What the SDK needs to resume a run. The World passes it on, and copies these fields to hooks. */
export interface ExecutionContext {
  workflowCoreVersion?: string;
  nodeVersion?: string;
  traceCarrier?: Record<string, string>;
  hookResumeInputVersion?: number;
}

export interface RunFields {
  runId: string;
  status: Status;
  deploymentId: string;
  workflowName: string;
  specVersion?: number;
  executionContext?: ExecutionContext;
  encryptionPublicKey?: string;
  attributes: Record<string, string>;
  errorCode?: string;
  createdAt: Date;
  updatedAt?: Date;
  startedAt?: Date;
  completedAt?: Date;
  /** When its payloads were deleted. */
  expiredAt?: Date;
}

export interface StepFields {
  runId: string;
  stepId: string;
  stepName: string;
  status: Status;
  attempt: number;
  specVersion?: number;
  /** It may not start again before this. */
  retryAfter?: Date;
  createdAt: Date;
  updatedAt: Date;
  startedAt?: Date;
  completedAt?: Date;
}

export interface HookName {
  runId: string;
  hookId: string;
}

/** A hook whose token another has taken by force, with what is needed to wake its run. */
export interface ClaimedFrom extends HookName {
  workflowName: string;
  deploymentId: string;
  runSpecVersion?: number;
}

export interface HookFields {
  claimedFrom?: ClaimedFrom;
  runId: string;
  hookId: string;
  token: string;
  /** The contract asks for these three, which mean nothing here and are empty. */
  ownerId: string;
  projectId: string;
  environment: string;
  specVersion?: number;
  isWebhook: boolean;
  isSystem: boolean;
  /** The token stays taken until then, even if the run ends first. */
  tokenRetentionUntil?: Date;
  resumeContext: ExecutionContext &
    Pick<RunFields, "deploymentId" | "workflowName" | "encryptionPublicKey"> & { runSpecVersion?: number };
  createdAt: Date;
}

export interface WaitFields {
  waitId: string;
  runId: string;
  status: "waiting" | "completed";
  specVersion?: number;
  resumeAt?: Date;
  createdAt: Date;
  updatedAt: Date;
  completedAt?: Date;
}

/** The fields of events' data that the World reads. Any others are stored and given back as they came. */
export interface EventData {
  // run_created and run_started
  deploymentId?: string;
  workflowName?: string;
  executionContext?: ExecutionContext;
  encryptionPublicKey?: string;
  attributes?: Record<string, string>;
  // run_failed
  errorCode?: string;
  // attr_set
  changes?: AttributeChange[];
  allowReservedAttributes?: boolean;
  writer?: { type: string };
  // the events of steps
  stepName?: string;
  ownerMessageId?: string;
  retryAfter?: Date;
  // hook_created
  token?: string;
  force?: boolean;
  isWebhook?: boolean;
  isSystem?: boolean;
  tokenRetentionUntil?: Date;
  // wait_created
  resumeAt?: Date;

  [other: string]: unknown;
}

/** An event without its payload. */
export interface Head {
  eventType: string;
  /** The step, hook or wait that it is about. */
  correlationId?: string;
  eventData?: EventData;
  specVersion?: number;
  resumeId?: string;
  occurredAt?: Date;
}

/** An event as the SDK gets it, with its payload among its data. */
export interface Event extends Head {
  runId: string;
  eventId: string;
}
