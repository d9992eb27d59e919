// Joins the parts of the contract, over any way to reach the World's Worker.

import * as contract from "@workflow/world";
import { derive } from "../keys.ts";
import { encode, reason } from "../protocol.ts";
import { Connection, type Lanes, type Send } from "./connection.ts";
import { queueHandlers } from "./deliveries.ts";
import { createStorage, newUlid } from "./storage.ts";
import { createStreamer } from "./streams.ts";

export interface Host {
  send: Send;
  lanes(): Lanes;
  /** Where this app's runs are delivered. */
  deployment(): string;
  /** Where a run is delivered that asks for the app's latest release. */
  latest(connection: Connection): Promise<string>;
  /** Set if the deployment never changes its code. */
  immutable: boolean;
  encrypt: boolean;
  /** Lets a delivery finish when its runner has gone. The SDK would make the next one wait for ever for a step that was dropped. */
  keep?(work: Promise<unknown>): void;
}

export function assemble(host: Host): contract.World {
  const connection = new Connection(host.send, host.lanes);

  const post: contract.World["queue"] = async (name, message, options) => {
    const { runId, stepId, correlationId } = message as { runId: string; stepId?: string; correlationId?: string };
    const run = "__healthCheck" in message ? `wrun_hc_${correlationId}` : runId;
    const id = `msg_${newUlid()}`;
    const body = await connection.store(run, encode(message));
    const deployment = options?.deploymentId ?? host.deployment();
    // The store adds its own time to due.
    const due = (options?.delaySeconds ?? 0) * 1000;
    await connection.run(
      run,
      "queue",
      {
        id,
        run,
        key: options?.idempotencyKey ?? id,
        queue: name,
        deployment,
        step: stepId ?? null,
        body,
        headers: options?.headers,
        due,
        attempt: 0,
      },
      body.length,
    );
    return { messageId: id as contract.MessageId };
  };

  const queue: contract.World["queue"] = (name, message, options) => {
    const { runId, stepId } = message as { runId: string; stepId?: string };
    return stepId ? connection.inTurn(runId, () => post(name, message, options)) : post(name, message, options);
  };

  const keys = new Map<string, Uint8Array>();
  async function getEncryptionKeyForRun(run: string | { runId: string }) {
    const runId = typeof run === "string" ? run : run.runId;
    const key = keys.get(runId) ?? (await derive(await connection.key(), `run ${runId}`));
    if (keys.size >= 1000) keys.clear();
    keys.set(runId, key);
    return key.slice();
  }

  return {
    // The SDK's betas have only the constant.
    specVersion: Reflect.get(contract, "mintedSpecVersion")?.() ?? contract.SPEC_VERSION_CURRENT,
    capabilities: {
      hookRetention: { active: true },
      hookResumeDedup: true,
      hookForceClaim: true,
      dynamicWorkflowCode: true,
      deploymentAffinity: host.immutable,
    },
    ...createStorage(connection),
    ...createStreamer(connection),
    ...(host.encrypt && { getEncryptionKeyForRun }),
    getDeploymentId: async () => host.deployment(),
    resolveLatestDeploymentId: () => host.latest(connection),
    describeRun: ({ deploymentId }) => ({ deployment: typeof deploymentId === "string" ? deploymentId : null }),
    queue,
    queueBatch: (name, messages) =>
      Promise.all(
        messages.map(({ message, opts }) =>
          queue(name, message, opts).catch((error) => ({
            messageId: null,
            error: reason(error),
            retryable: error.status >= 500,
          })),
        ),
      ),
    createQueueHandler: queueHandlers(connection, host.keep),
  };
}
