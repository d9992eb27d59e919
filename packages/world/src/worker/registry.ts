// Hook tokens. A claim only names a hook: the run's store says whether that
// is alive, so one that was cut short, or never released, is simply replaced.

import type { ClaimedFrom, HookName } from "../model.ts";
import { pause } from "../protocol.ts";
import type { Env } from "./env.ts";
import type { Claim, Claimed, RegistryApi } from "./interfaces.ts";
import { layoutOf, objects } from "./objects.ts";
import { Shard } from "./shard.ts";

export class HookRegistry extends Shard implements RegistryApi {
  constructor(ctx: DurableObjectState, env: Env) {
    super(ctx, env, "CREATE TABLE claims (token TEXT PRIMARY KEY, run TEXT, hook TEXT, serial TEXT) WITHOUT ROWID");
  }

  find(token: string): Claim | undefined {
    return this.sql.one("SELECT run, hook, serial FROM claims WHERE token = ?", token);
  }

  /** Returns the claim that is in the way, if it is neither the same hook's nor the one to replace. */
  claim(token: string, claim: Claim, replace?: string): Claim | undefined {
    const old = this.find(token);
    if (old && old.serial !== replace && (old.run !== claim.run || old.hook !== claim.hook)) return old;
    this.sql.run("REPLACE INTO claims VALUES (?, ?, ?, ?)", token, claim.run, claim.hook, claim.serial);
    return undefined;
  }

  release(token: string, run: string, hook: string): void {
    this.sql.run("DELETE FROM claims WHERE token = ? AND run = ? AND hook = ?", token, run, hook);
  }
}

/** How often, and how long apart, a hook that is still being created is asked for its token. */
const maxBusyTries = 100;
const busyPauseMs = 50;

interface Claimant {
  force?: boolean;
  /** Whether the hook is still to be created. Another replay of its run may do that meanwhile. */
  isNew(): boolean;
}

/** With force, the hook that has the token is ended first, so that no payload reaches it after the token has moved. */
export async function claimToken(env: Env, token: string, to: HookName, { force, isNew }: Claimant): Promise<Claimed> {
  const layout = await layoutOf(env);
  const claim = { run: to.runId, hook: to.hookId, serial: crypto.randomUUID() };
  let from: ClaimedFrom | undefined;
  let dead: string | undefined;
  for (let busyTries = 0; busyTries < maxBusyTries; ) {
    const other = await objects.registry(env, layout.registry(token)).claim(token, claim, dead);
    if (!other) return { from };
    if (!isNew()) return { rival: other.run };
    const store = objects.store(env, layout.store(other.run));
    if (!force && (await store.holds(other.run, other.hook))) return { rival: other.run };
    const yielded = force ? await store.yieldToken({ runId: other.run, hookId: other.hook }, to) : "free";
    if (yielded === "too old") return { rival: other.run, rivalIsTooOld: true };
    if (yielded === "busy") {
      busyTries++;
      await pause(busyPauseMs);
      continue;
    }
    if (yielded !== "free") from = yielded;
    dead = other.serial;
  }
  throw new Error("another hook with this token is still being created");
}
