package catalog

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

// An account that is deleted loses its name, its tokens and its zones at once. It keeps the rest, out of
// service, for the retention. Then it is purged: this file has the catalog's part in that, and package upkeep the store's.

// Deletion is when an account was deleted, and until when it can be brought back.
type Deletion struct {
	At    time.Time `json:"at"`
	Until time.Time `json:"until"`
}

// IsDeleted reports whether the account only waits to be purged.
func (a *Account) IsDeleted() bool { return !a.Deletion.At.IsZero() }

// IsDueForPurge reports whether the account can no longer be brought back.
func (a *Account) IsDueForPurge(now time.Time) bool {
	return a.IsDeleted() && (a.Deletion.Until.Equal(a.Deletion.At) || !now.Before(a.Deletion.Until))
}

// FindDeletedAccount returns the deleted account with this ID, or the only one that had this name.
func (s *Snapshot) FindDeletedAccount(idOrName string) (*Account, error) {
	var found []*Account
	for _, account := range s.Accounts.Prefix("") {
		if account.IsDeleted() && (account.ID == idOrName || account.Name == idOrName) {
			found = append(found, account)
		}
	}
	switch len(found) {
	case 0:
		return nil, fail(ErrNotFound, "there is no deleted account %.80q. List them with: hearth account list", idOrName)
	case 1:
		return found[0], nil
	}
	return nil, fail(ErrInvalid, "%d deleted accounts were called %q. Give the ID, from: hearth account list", len(found), idOrName)
}

// DeleteAccount takes an account out of service, and begins its retention.
func (tx *Tx) DeleteAccount(idOrName string) (Account, error) {
	found, err := tx.FindAccount(idOrName)
	if err != nil {
		return Account{}, err
	}
	account := *found
	if account.ID == tx.FirstAccount() {
		return account, fail(ErrInvalid, "the first account is the operator's, and cannot be deleted")
	}
	for _, supplier := range tx.Suppliers() {
		if supplier.Worker.Account() == account.ID {
			return account, fail(ErrTaken, "its Worker %q supplies the bindings of the type %s. Remove that first, with hearth binding", supplier.Worker.Name(), supplier.Type)
		}
	}
	var zones []*Zone
	for _, zone := range tx.Zones.Prefix("") {
		if zone.Account == account.ID && tx.zoneAbove(zone) == nil {
			zones = append(zones, zone)
		}
	}
	for _, zone := range zones {
		if _, err := tx.ReclaimZone(zone); err != nil {
			return account, err
		}
	}
	for verifier, token := range maps.Collect(tx.Tokens.Prefix("")) {
		if token.Account == account.ID {
			remove(tx, &tx.Tokens, verifier)
		}
	}
	remove(tx, &tx.Subdomains, account.Name)
	account.Deletion = Deletion{At: tx.now, Until: tx.now.Add(tx.Retention())}
	put(tx, &tx.Accounts, account.ID, account)
	return account, nil
}

// UndeleteAccount brings an account back, without its tokens and zones. With a name, it gets that in place of its old one.
func (tx *Tx) UndeleteAccount(idOrName, name string) (Account, error) {
	found, err := tx.FindDeletedAccount(idOrName)
	if err != nil {
		return Account{}, err
	}
	account := *found
	if account.IsDueForPurge(tx.now) {
		return account, fail(ErrInvalid, "the account %q is being purged. Only a backup can bring it back", account.Name)
	}
	account.Deletion = Deletion{}
	account.Name = cmp.Or(name, account.Name)
	return account, tx.putNamedAccount(account)
}

// EndRetention makes a deleted account due for its purge, by every node's clock.
func (tx *Tx) EndRetention(idOrName string) (Account, error) {
	found, err := tx.FindDeletedAccount(idOrName)
	if err != nil {
		return Account{}, err
	}
	account := *found
	account.Deletion.Until = account.Deletion.At
	if account != *found {
		put(tx, &tx.Accounts, account.ID, account)
	}
	return account, nil
}

// checkActor fails an edit whose call began before its account was deleted.
func (tx *Tx) checkActor(actor *Actor) error {
	if actor == nil || actor.Caller == "" {
		return nil
	}
	if account := tx.Accounts.Get(actor.Caller); account == nil || account.IsDeleted() {
		return fail(ErrNotFound, "the account has been deleted")
	}
	return nil
}

// rowsToPurge is Only, with the account's purges of the cache, and without the account itself.
func (s *Snapshot) rowsToPurge(account string) *Snapshot {
	own := s.Only(account)
	keepPrefix(&s.Purges, &own.Purges, account)
	own.Accounts.rows.Clear(false)
	return own
}

// RemoveRowsOf removes all that a deleted account has, but the account itself.
func (c *Catalog) RemoveRowsOf(ctx context.Context, account string) error {
	s, err := c.Sync(ctx)
	if err != nil {
		return err
	}
	var removals []op
	for o := range s.rowsToPurge(account).dump() {
		removals = append(removals, op{Table: o.Table, Key: o.Key})
	}
	// Another account may prove one of its names meanwhile, so those go by a way that checks.
	removals = slices.DeleteFunc(removals, func(o op) bool { return o.Table == s.Hostnames.name || o.Table == s.ProvedNames.name })
	hostnames := slices.Collect(maps.Values(maps.Collect(s.Hostnames.Prefix(account))))
	return errors.Join(c.DropOrphanedHostnames(ctx, hostnames), c.commitOps(ctx, removals))
}

// ownOps returns the ops in a line of the catalog's history that set rows of an account.
func ownOps(line []byte, account string) []op {
	if !bytes.Contains(line, []byte(account)) {
		return nil
	}
	// Other accounts' rows may name this one too, as a platform's own records do.
	return slices.DeleteFunc(opsIn(line), func(o op) bool {
		alone := NewSnapshot()
		return o.Value == nil || alone.apply(o) != nil || alone.rowsToPurge(account).size() == 0
	})
}

// BlobsOnceOf returns the blobs that an account's Workers have ever named, as far as the store still leads to them.
func (c *Catalog) BlobsOnceOf(ctx context.Context, account string) (map[blob.ID]WorkerKey, error) {
	var mu sync.Mutex
	past := NewSnapshot()
	_, err := c.rewriteHistory(ctx, func(line []byte) []byte {
		for _, o := range ownOps(line, account) {
			mu.Lock()
			o.Key = string(blob.Sum(o.Value))
			_ = past.apply(o)
			mu.Unlock()
		}
		return line
	})
	blobs := past.Blobs(ctx, c.store, func(_ WorkerKey, id blob.ID, failure error) {
		if !errors.Is(failure, store.ErrNotFound) && !errors.Is(failure, blob.ErrDamaged) {
			err = fmt.Errorf("reading %s: %w", id.Key(), failure)
		}
	})
	return blobs, err
}

// ForgetAccount ends a purge. It takes the values of the account's rows out of the log, its archive and
// its checkpoints, and then removes the account. Who changed what stays, as that is the audit log.
func (c *Catalog) ForgetAccount(ctx context.Context, account string) error {
	// The log is archived and checkpoints are written meanwhile, so it ends with a pass that finds nothing.
	for found := true; found; {
		var err error
		found, err = c.rewriteHistory(ctx, func(line []byte) []byte {
			for _, o := range ownOps(line, account) {
				written, _ := json.Marshal(o)
				removal, _ := json.Marshal(op{Table: o.Table, Key: o.Key})
				line = bytes.ReplaceAll(line, written, removal)
			}
			return line
		})
		if err != nil {
			return err
		}
	}
	return c.Update(ctx, func(tx *Tx) error {
		remove(tx, &tx.Accounts, account)
		return nil
	})
}
