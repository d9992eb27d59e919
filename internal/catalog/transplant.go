package catalog

import (
	"context"
	"slices"
	"strings"
)

// This file brings one account from a backup's catalog into a running cluster's.

// restoringSetting, followed by an account's ID, is set while that is being replaced.
const restoringSetting = "suspended/"

// IsBeingRestored reports whether an account's state is being replaced, and must be left alone.
func (s *Snapshot) IsBeingRestored(account string) bool {
	return s.setting(restoringSetting+account) != ""
}

func keepRows[T any](from, to *Table[T], keep func(key string, value *T) bool) {
	from.rows.Ascend(func(r row[T]) bool {
		if keep(r.key, r.value()) {
			to.rows.ReplaceOrInsert(r)
		}
		return true
	})
}

func keepPrefix[T any](from, to *Table[T], prefix string) {
	for r := range from.withPrefix(prefix) {
		to.rows.ReplaceOrInsert(r)
	}
}

// Only returns a snapshot that has only an account's rows. Its purges are left out, as they go by the numbers of their own log.
func (s *Snapshot) Only(account string) *Snapshot {
	own := NewSnapshot()
	keepPrefix(&s.Accounts, &own.Accounts, account)
	keepPrefix(&s.Workers, &own.Workers, account)
	keepPrefix(&s.Namespaces, &own.Namespaces, account)
	keepPrefix(&s.Resources, &own.Resources, account)
	keepPrefix(&s.ResourceNames, &own.ResourceNames, account)
	keepPrefix(&s.Hostnames, &own.Hostnames, account)
	keepRows(&s.ProvedNames, &own.ProvedNames, func(_ string, key *string) bool { return strings.HasPrefix(*key, account) })
	keepRows(&s.Subdomains, &own.Subdomains, func(_ string, id *string) bool { return *id == account })
	keepRows(&s.Tokens, &own.Tokens, func(_ string, t *StoredToken) bool { return t.Account == account && !t.Operator })
	keepRows(&s.earlierTokens, &own.earlierTokens, func(_ string, t *Token) bool { return t.Account == account && !t.Operator })
	keepRows(&s.Zones, &own.Zones, func(_ string, z *Zone) bool { return z.Account == account })
	keepRows(&s.ZoneNames, &own.ZoneNames, func(id string, name *string) bool { return own.Zones.Get(zoneKey(*name)) != nil })
	keepRows(&s.Rooms, &own.Rooms, func(_ string, r *Room) bool { return r.Account == account })
	keepRows(&s.Sites, &own.Sites, func(_ string, site *Site) bool {
		return site.Domain.Account() == account || slices.ContainsFunc(site.Routes, func(r Route) bool { return r.Worker.Account() == account })
	})
	keepRows(&s.Settings, &own.Settings, func(name string, value *string) bool {
		return strings.HasPrefix(name, deletedSetting+account) || strings.HasPrefix(name, bucketHostSetting) && strings.HasPrefix(*value, account)
	})
	return own
}

// CheckTransplant fails if another account has the name, or a zone, of the one whose rows are given.
func (s *Snapshot) CheckTransplant(account *Account, rows *Snapshot) error {
	if err := checkAccountName(account.Name); err != nil {
		return err
	}
	if present := s.Accounts.Get(account.ID); present != nil && present.IsDeleted() {
		return fail(ErrInvalid, "the cluster has the account as deleted. Bring that back with hearth account undelete, or purge it first")
	}
	if account.IsDeleted() {
		return fail(ErrInvalid, "the account was deleted before this backup. Choose an earlier one")
	}
	if other := s.Subdomains.Get(account.Name); s.Accounts.Get(account.ID) == nil && other != nil {
		return fail(ErrTaken, "the cluster has another account called %q. Give this one a new name with --as", account.Name)
	}
	for _, zone := range rows.Zones.Prefix("") {
		if _, err := s.ProposeZone(account.ID, zone.Name); err != nil {
			return err
		}
	}
	if rows.hasOneStorageWorker(account.ID) {
		return fail(ErrInvalid, "the backup is of a store in format 1. Restore it whole, start a node on that, and back that up")
	}
	return nil
}

// commitOps commits any number of them, in several edits.
func (c *Catalog) commitOps(ctx context.Context, ops []op) error {
	const bytesInAnEdit = 256 << 10
	for len(ops) > 0 {
		count := 0
		for size := 0; count < min(len(ops), rowsInAnEdit) && size < bytesInAnEdit; count++ {
			size += len(ops[count].Value)
		}
		err := c.Update(ctx, func(tx *Tx) error {
			for _, o := range ops[:count] {
				tx.reads.add(read{Table: o.Table, Key: o.Key})
				tx.record(o)
			}
			return nil
		})
		if err != nil {
			return err
		}
		ops = ops[count:]
	}
	return nil
}

// BeginRestore takes all of an account's Workers out of service. Their classes stay, so that no object of theirs is collected.
func (c *Catalog) BeginRestore(ctx context.Context, account string) error {
	s, err := c.Sync(ctx)
	if err != nil {
		return err
	}
	ops := []op{s.Settings.op(restoringSetting+account, new("true"))}
	for key, w := range s.Workers.Prefix(account) {
		stopped := *w
		stopped.Live = nil
		ops = append(ops, s.Workers.op(key, &stopped))
	}
	return c.commitOps(ctx, ops)
}

// Transplant makes an account's rows those that Only gave, with their secrets sealed anew. If the cluster
// has the account, that keeps its name, its quota, its tokens and its suspensions. The blobs must be in the store.
func (c *Catalog) Transplant(ctx context.Context, account *Account, rows *Snapshot) error {
	live, err := c.Sync(ctx)
	if err != nil {
		return err
	}
	// Much time may have passed since this was first asked.
	if err := live.CheckTransplant(account, rows); err != nil {
		return err
	}
	wanted, err := c.resealed(ctx, rows)
	if err != nil {
		return err
	}
	c.upgradeRows(account.ID, wanted)
	present := live.Only(account.ID)
	wanted.Accounts = present.Accounts
	wanted.Subdomains = present.Subdomains
	wanted.keepSuspensions(present)
	wanted.yieldHostnames(live, account.ID)
	var removals, newAccount, zones, puts, workers []op
	if present.Accounts.Len() > 0 {
		wanted.Tokens = present.Tokens
	} else {
		newAccount = []op{live.Accounts.op(account.ID, account), live.Subdomains.op(account.Name, &account.ID)}
	}
	kept := map[[2]string]bool{}
	for o := range wanted.dump() {
		kept[[2]string{o.Table, o.Key}] = true
		switch {
		case o.Table == wanted.Workers.name:
			workers = append(workers, o)
		case o.Table == wanted.Zones.name || o.Table == wanted.ZoneNames.name:
			zones = append(zones, o)
		case present.Accounts.Len() == 0 || !slices.Contains([]string{live.Accounts.name, live.Subdomains.name, live.Tokens.name}, o.Table):
			puts = append(puts, o)
		}
	}
	for o := range present.dump() {
		if !kept[[2]string{o.Table, o.Key}] {
			removals = append(removals, op{Table: o.Table, Key: o.Key})
		}
	}
	// Zones come early, as nodes delete the custom hostnames that have none.
	// Workers come last, and the storage Workers first among them, so that each finds what it is bound to.
	slices.Reverse(workers)
	resume := []op{{Table: live.Settings.name, Key: restoringSetting + account.ID}}
	return c.commitOps(ctx, slices.Concat(removals, newAccount, zones, puts, resume, workers))
}

// keepSuspensions gives each Worker the suspension that it has in another snapshot, if it is there.
func (s *Snapshot) keepSuspensions(present *Snapshot) {
	for key, now := range present.Workers.Prefix("") {
		if w := s.Workers.Get(key); w != nil && w.Suspended != now.Suspended {
			changed := *w
			changed.Suspended = now.Suspended
			s.Workers.set(key, &changed)
		}
	}
}

// yieldHostnames leaves to other accounts the names that those have proved since a backup of this one.
func (s *Snapshot) yieldHostnames(live *Snapshot, account string) {
	for name, key := range live.ProvedNames.Prefix("") {
		if !strings.HasPrefix(*key, account) {
			s.ProvedNames.delete(name)
		}
	}
}

// resealed returns a snapshot's rows with their secrets sealed by the current key.
func (c *Catalog) resealed(ctx context.Context, rows *Snapshot) (*Snapshot, error) {
	next := rows.clone()
	for key, resource := range rows.Resources.Prefix("") {
		if changed := c.resealedResource(resource); changed != nil {
			next.Resources.set(key, changed)
		}
	}
	for verifier, token := range rows.Tokens.Prefix("") {
		if changed := c.resealedToken(token); changed != nil {
			next.Tokens.set(verifier, changed)
		}
	}
	for key, w := range rows.Workers.Prefix("") {
		changed, err := (&resealing{Catalog: c}).resealedWorker(ctx, w)
		if err != nil {
			return nil, err
		}
		next.Workers.set(key, &changed)
	}
	return next, nil
}
