import { DurableObject } from "cloudflare:workers";
import { type Epoch, parseEpochs, refuseChange } from "../epochs.ts";
import { type EpochStatus, reason } from "../protocol.ts";
import type { Env } from "./env.ts";
import { permanent } from "./errors.ts";
import type { LedgerApi } from "./interfaces.ts";

/** Remembers the settings that stored runs depend on, so that a deploy cannot change them. */
export class Ledger extends DurableObject<Env> implements LedgerApi {
  accept(setting: unknown, fingerprint: string): EpochStatus {
    const kept = this.ctx.storage.kv.get<{ epochs: Epoch[]; fingerprint: string }>("settings/1");
    if (kept && kept.fingerprint !== fingerprint) {
      throw permanent("WORLD_KEY is not the key that the stored runs are encrypted with. Put the first one back");
    }
    try {
      const epochs = parseEpochs(setting);
      const refusal = refuseChange(kept?.epochs ?? [], epochs, Date.now());
      if (refusal) throw permanent(refusal);
      if (epochs.length !== kept?.epochs.length) this.ctx.storage.kv.put("settings/1", { epochs, fingerprint });
      return { epochs };
    } catch (error) {
      if (!kept) throw error;
      return { epochs: kept.epochs, refusal: reason(error) };
    }
  }
}
