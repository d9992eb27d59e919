// Hook tokens. A claim only names a hook: the run's store says whether that
// is alive, so one that was cut short, or never released, is simply replaced.

import type { Env } from "./env.ts";
import type { Claim, RegistryApi } from "./interfaces.ts";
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

/** Returns the run that has the token, if another hook does. */
export async function claimToken(env: Env, token: string, run: string, hook: string): Promise<string | undefined> {
  const layout = await layoutOf(env);
  const claim = { run, hook, serial: crypto.randomUUID() };
  for (let dead: string | undefined; ; ) {
    const other = await objects.registry(env, layout.registry(token)).claim(token, claim, dead);
    if (!other) return undefined;
    if (await objects.store(env, layout.store(other.run)).holds(other.run, other.hook)) return other.run;
    dead = other.serial;
  }
}
