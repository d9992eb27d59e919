package catalog

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

// This file has all that the catalog knows of the rows of store formats 1 and 2. Package migrate has
// the order of the steps. Each can be cut off and run again, also by several nodes at once.

const (
	earlierTokensTable = "tokens"
	// earlierOperatorSetting has the signing key of the operator's token.
	earlierOperatorSetting = "operator_token"
	// tokensSealedSetting is set once no token is left in the earlier table. While the history is being
	// rewritten, a replay can show rows there that were removed long ago. They must not become tokens again.
	tokensSealedSetting = "tokens_sealed"
)

// Earlier is the catalog of a store that is being migrated.
type Earlier struct{ *Catalog }

// OpenEarlier marks a store of an earlier format as being migrated, after which no earlier release opens
// it. It returns nil for a store that is new, or has this release's format.
func OpenEarlier(ctx context.Context, s store.Store, blobs *blob.Store, key clusterkey.Key) (*Earlier, error) {
	record, err := claim(ctx, s, key)
	if err != nil || record.isCurrent() {
		return nil, err
	}
	c, err := load(ctx, s, blobs, key, slog.New(slog.DiscardHandler))
	if err = errors.Join(err, c.checkRotatedKey()); err != nil {
		return nil, err
	}
	return &Earlier{c}, beginMigration(ctx, s)
}

// beginMigration does nothing to a store that has been migrated.
func beginMigration(ctx context.Context, s store.Store) error {
	return editClusterRecord(ctx, s, func(r *clusterRecord) {
		r.Migrating = !r.isCurrent()
		r.Format = Format
	})
}

// Finish marks the store as migrated. The Earlier is of no further use.
func (e *Earlier) Finish(ctx context.Context) error {
	return editClusterRecord(ctx, e.store, func(r *clusterRecord) { r.Migrating = false })
}

// hasOneStorageWorker reports whether an account's first storage Worker runs its KV and D1 too, as in format 1.
func (s *Snapshot) hasOneStorageWorker(account string) bool {
	w := s.Workers.Get(string(StorageOf(account)))
	return w != nil && slices.Contains(w.Classes, KVClass.ID)
}

// UnsplitAccounts returns those that SplitStorage is for.
func (e *Earlier) UnsplitAccounts() (accounts []string) {
	for account := range e.Snapshot().Accounts.Prefix("") {
		if e.Snapshot().hasOneStorageWorker(account) {
			accounts = append(accounts, account)
		}
	}
	return accounts
}

// SplitStorage gives an account's KV and D1 their own storage Workers. No data moves, as objects are stored by class.
func (e *Earlier) SplitStorage(ctx context.Context, account string) error {
	s := e.Snapshot()
	resources := slices.AppendSeq(slices.Collect(s.Owned(account, KindKV, "")), s.Owned(account, KindD1, ""))
	err := updateEach(ctx, e.Catalog, resources, func(tx *Tx, r *Resource) error {
		if !tx.hasOneStorageWorker(account) {
			return nil
		}
		return tx.addGroup(r)
	})
	if err != nil {
		return err
	}
	return e.Update(ctx, func(tx *Tx) error { return tx.EnsureStorage(account) })
}

// earlierR2Storage names the storage Worker that ran an account's R2 buckets in format 2.
func earlierR2Storage(account string) string { return string(StorageOf(account)) + "-r2" }

// DropR2Storage removes those Workers.
func (e *Earlier) DropR2Storage(ctx context.Context) error {
	var keys []string
	for account := range e.Snapshot().Accounts.Prefix("") {
		keys = append(keys, earlierR2Storage(account))
	}
	return updateEach(ctx, e.Catalog, keys, func(tx *Tx, key string) error {
		remove(tx, &tx.Workers, key)
		return nil
	})
}

// EarlierCronClass is the unique key of the class that ran cron triggers in the first storage Worker.
const EarlierCronClass = "cron"

// HasEarlierCrons reports whether AdoptEarlierCrons has anything to do for an account.
func (s *Snapshot) HasEarlierCrons(account string) bool {
	storage := s.Workers.Get(string(StorageOf(account)))
	return storage != nil && slices.Contains(storage.Classes, EarlierCronClass) || len(s.withEarlierCrons(account)) > 0
}

func (s *Snapshot) withEarlierCrons(account string) (keys []string) {
	for key, w := range s.Workers.Prefix(account + "/") {
		if len(w.EarlierCrons) > 0 {
			keys = append(keys, key)
		}
	}
	return keys
}

// AdoptEarlierCrons turns an account's cron triggers into schedules, and takes their class out of its storage Worker.
// It is also for an account that has come from an earlier backup.
func (c *Catalog) AdoptEarlierCrons(ctx context.Context, account string, since func(*Worker) time.Time) error {
	err := updateEach(ctx, c, c.Snapshot().withEarlierCrons(account), func(tx *Tx, key string) error {
		if old := tx.Workers.Get(key); old != nil && len(old.EarlierCrons) > 0 {
			w := *old
			from := since(old)
			for _, cron := range w.EarlierCrons {
				w.Schedules = addSchedule(slices.Clip(w.Schedules), nil, Schedule{Cron: cron, Since: from})
			}
			w.EarlierCrons = nil
			put(tx, &tx.Workers, key, w)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return c.Update(ctx, func(tx *Tx) error { return tx.EnsureStorage(account) })
}

// SealTokens moves each token to the table in which its signing key is sealed.
func (e *Earlier) SealTokens(ctx context.Context) error {
	var signingKeys []string
	for signingKey := range e.Snapshot().earlierTokens.Prefix("") {
		signingKeys = append(signingKeys, signingKey)
	}
	err := updateEach(ctx, e.Catalog, signingKeys, func(tx *Tx, signingKey string) error {
		if token := tx.earlierTokens.Get(signingKey); token != nil && tx.setting(tokensSealedSetting) == "" {
			tx.putToken(*token, signingKey)
			remove(tx, &tx.earlierTokens, signingKey)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return e.Update(ctx, func(tx *Tx) error {
		put(tx, &tx.Settings, tokensSealedSetting, "true")
		return nil
	})
}

// EraseSigningKeys takes the earlier table of tokens out of the log, its archive and its checkpoints.
// Who did what stays, as that is the audit log.
func (e *Earlier) EraseSigningKeys(ctx context.Context) error {
	_, err := e.rewriteHistory(ctx, withoutSigningKeys)
	return err
}

func withoutSigningKeys(line []byte) []byte {
	hasSigningKey := func(o op) bool {
		return o.Table == earlierTokensTable || o.Table == "settings" && o.Key == earlierOperatorSetting
	}
	var alone op
	if json.Unmarshal(line, &alone) == nil && hasSigningKey(alone) {
		return nil
	}
	var c change
	if json.Unmarshal(line, &c) != nil || !slices.ContainsFunc(c.edits(), func(e edit) bool { return slices.ContainsFunc(e.Ops, hasSigningKey) }) {
		return line
	}
	c.Ops = slices.DeleteFunc(c.Ops, hasSigningKey)
	for i := range c.Edits {
		c.Edits[i].Ops = slices.DeleteFunc(c.Edits[i].Ops, hasSigningKey)
	}
	edited, _ := json.Marshal(c)
	return append(edited, line[len(bytes.TrimRight(line, "\n")):]...)
}

// upgradeRows brings the rows of one account from an earlier backup up to this format. It changes the snapshot.
func (c *Catalog) upgradeRows(account string, rows *Snapshot) {
	for signingKey, token := range rows.earlierTokens.Prefix("") {
		rows.Tokens.set(verifierOf(signingKey), new(c.sealedToken(*token, signingKey)))
	}
	rows.earlierTokens.rows.Clear(false)
	rows.Workers.delete(earlierR2Storage(account))
}
