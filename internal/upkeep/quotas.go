package upkeep

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// Stored counts an account's state, with its history and what is not yet collected.
func Stored(ctx context.Context, s store.Store, account string) (t Tally, _ error) {
	for entry, err := range store.All(ctx, s, layout.AccountPrefix(account)) {
		if err != nil {
			return Tally{}, err
		}
		t.Keys++
		t.Bytes += entry.Size
	}
	return t, nil
}

// Measuring an account lists all its keys. So it is done only when its fullness could have changed.
const (
	// QuotasEvery is how often Quotas.Update should be called.
	QuotasEvery = 2 * time.Second
	// pausePerKey and measureShare bound the cost: an account waits this long for each key between
	// two measurements, and at least so many times as long as the last one took.
	pausePerKey  = 2 * time.Millisecond
	measureShare = 5
	// remeasureAfter is for changes that no node has counted.
	remeasureAfter = 24 * time.Hour
)

// Quotas keeps accounts' history within their storage quotas, and the catalog's record of which are over them.
type Quotas struct {
	Store   store.Backend
	Catalog *catalog.Catalog
	// Written asks the nodes.
	Written func(context.Context) Written
	// SizeOf asks a D1 database or a KV namespace how many bytes of its file are in use.
	SizeOf func(context.Context, *catalog.Resource) (int64, error)

	last map[string]measurement

	mu sync.Mutex
	// sizes are by the resources' IDs.
	sizes map[string]knownSize
}

type measurement struct {
	// Tally has the bytes that count toward the quota.
	Tally
	at   time.Time
	took time.Duration
	// runs and written are from just before it.
	runs    string
	written int64
}

// isDue takes an account, and what it has written by now.
func (m measurement) isDue(account *catalog.Account, runs string, written int64) bool {
	age := time.Since(m.at)
	switch {
	case age < max(time.Duration(m.Keys)*pausePerKey, measureShare*m.took):
		return false
	case runs == "" || runs != m.runs || age > remeasureAfter:
		return true
	case account.Fullness > 0:
		return written != m.written
	}
	return account.Quota.Fullness(m.Bytes+written-m.written) > 0
}

// Update measures those accounts with a quota that are due.
func (q *Quotas) Update(ctx context.Context) (failures error) {
	written := sync.OnceValue(func() Written { return q.Written(ctx) })
	last := q.last
	q.last = map[string]measurement{}
	for id, account := range q.Catalog.Snapshot().Accounts.Prefix("") {
		if account.Quota.Storage == 0 || account.IsDeleted() {
			continue
		}
		now := measurement{runs: written().Runs, written: written().Bytes[id], at: time.Now()}
		if before, ok := last[id]; ok && !before.isDue(account, now.runs, now.written) {
			q.last[id] = before
			continue
		}
		var err error
		now.Tally, err = q.Measure(ctx, account)
		now.took = time.Since(now.at)
		if err != nil {
			// It is due again, but not before a pause.
			now.runs = ""
			now.took = max(now.took, time.Minute/measureShare)
		}
		q.last[id] = now
		failures = errors.Join(failures, err)
	}
	return failures
}

// Measure thins an account's history if that does not fit its quota, and records how full the account then is.
// It returns what counts toward the quota. Any node may call it.
func (q *Quotas) Measure(ctx context.Context, account *catalog.Account) (Tally, error) {
	counted, err := Stored(ctx, q.Store, account.ID)
	if err == nil && account.Quota.Fullness(counted.Bytes) > 0 {
		// Only now is it worth reading the account's records.
		counted.Bytes, err = q.makeRoom(ctx, account)
	}
	if err != nil || account.Quota.Fullness(counted.Bytes) == account.Fullness {
		return counted, err
	}
	return counted, q.Catalog.Update(ctx, func(tx *catalog.Tx) error {
		_, err := tx.EditAccount(account.ID, func(a *catalog.Account) { a.Fullness = a.Quota.Fullness(counted.Bytes) })
		return err
	})
}
