package upkeep

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// Stored is the size of an account's state, with what is replaced and not yet collected.
func Stored(ctx context.Context, s store.Store, account string) (size int64, _ error) {
	measured, err := measure(ctx, s, account)
	return measured.Bytes, err
}

// measure leaves out the history in databases' logs, which their owner cannot delete.
func measure(ctx context.Context, s store.Store, account string) (t Tally, _ error) {
	databases := layout.DatabasePrefix(account)
	var log historyMeter
	for entry, err := range store.All(ctx, s, layout.AccountPrefix(account)) {
		if err != nil {
			return Tally{}, err
		}
		t.Keys++
		t.Bytes += entry.Size
		if strings.HasPrefix(entry.Key, databases) {
			t.Bytes -= log.add(entry)
		}
	}
	return t, nil
}

// historyMeter follows a listing of databases. Each one's batches come before its snapshots, and its newest snapshot first.
type historyMeter struct {
	folder      string
	batches     map[layout.Position]int64
	hasSnapshot bool
}

// add returns the bytes that an entry shows to be history.
func (m *historyMeter) add(e store.Entry) (history int64) {
	folder, name, _ := layout.SplitObjectKey(e.Key)
	if folder != m.folder {
		*m = historyMeter{folder: folder, batches: map[layout.Position]int64{}}
	}
	switch file, inLog := layout.ParseLogFile(name); {
	case !inLog:
	case !file.Snapshot:
		m.batches[file.Position] = e.Size
	case m.hasSnapshot:
		return e.Size
	default:
		m.hasSnapshot = true
		for end, size := range m.batches {
			if end.Compare(file.Position) <= 0 {
				history += size
			}
		}
	}
	return history
}

// Measuring an account lists all its keys. So it is done only when its fullness could have changed.
const (
	// QuotasEvery is how often Quotas.Update should be called.
	QuotasEvery = time.Minute
	// keysInAPeriod bounds the cost: an account with more keys waits more periods between measurements.
	keysInAPeriod = 10_000
	// remeasureAfter is for changes that no node has counted.
	remeasureAfter = 24 * time.Hour
)

// Quotas keeps the catalog's record of which accounts are over their storage quotas.
type Quotas struct {
	Store   store.Backend
	Catalog *catalog.Catalog
	// Written asks the nodes.
	Written func(context.Context) Written

	last map[string]measurement
}

type measurement struct {
	Tally
	at time.Time
	// runs and written are from just before it.
	runs    string
	written int64
}

// isDue takes an account, and what it has written by now.
func (m measurement) isDue(account *catalog.Account, runs string, written int64) bool {
	age := time.Since(m.at)
	switch {
	case age < time.Duration(m.Keys/keysInAPeriod)*QuotasEvery:
		return false
	case runs == "" || runs != m.runs || age > remeasureAfter:
		return true
	case account.Fullness > 0:
		return written != m.written
	}
	return account.Quota.Fullness(m.Bytes+written-m.written) > 0
}

// Update measures those accounts with a quota that are due, and records each whose fullness has changed.
func (q *Quotas) Update(ctx context.Context) (failures error) {
	written := sync.OnceValue(func() Written { return q.Written(ctx) })
	last := q.last
	q.last = map[string]measurement{}
	for id, account := range q.Catalog.Snapshot().Accounts.Prefix("") {
		if account.Quota.Storage == 0 {
			continue
		}
		now := measurement{at: time.Now(), runs: written().Runs, written: written().Bytes[id]}
		if before, ok := last[id]; ok && !before.isDue(account, now.runs, now.written) {
			q.last[id] = before
			continue
		}
		var err error
		now.Tally, err = measure(ctx, q.Store, id)
		if err == nil && account.Quota.Fullness(now.Bytes) > 0 {
			// Only now is it worth reading the account's records.
			unused, failure := (&collector{Backend: q.Store, progress: noProgress}).unusedBytes(ctx, id, now.at)
			now.Bytes -= unused
			failures = errors.Join(failures, failure)
		}
		if err == nil && account.Quota.Fullness(now.Bytes) != account.Fullness {
			err = q.Catalog.Update(ctx, func(tx *catalog.Tx) error {
				_, err := tx.EditAccount(id, func(a *catalog.Account) { a.Fullness = a.Quota.Fullness(now.Bytes) })
				return err
			})
		}
		if err == nil {
			q.last[id] = now
		}
		failures = errors.Join(failures, err)
	}
	return failures
}
