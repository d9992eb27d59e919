package catalog

import (
	"cmp"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
)

// Quota bounds an account. 0 is no bound, or for its logs and hostnames the default.
type Quota struct {
	// Workers counts those in dispatch namespaces too.
	Workers int `json:"workers,omitempty"`
	// Hostnames counts custom hostnames, proved or not.
	Hostnames int `json:"hostnames,omitempty"`
	// MemoryPercent is of each node's budget for instances.
	MemoryPercent int `json:"memory_percent,omitempty"`
	// Storage is in bytes of state.
	Storage int64 `json:"storage_bytes,omitempty"`
	// Logs is in bytes of the store, and LogDays how long they are kept.
	Logs    int64 `json:"log_bytes,omitempty"`
	LogDays int   `json:"log_days,omitempty"`
}

const (
	defaultLogs    = 1 << 30
	defaultLogDays = 7
	maxLogDays     = 365
)

// LogRoom is the bytes that the account's logs may take.
func (q Quota) LogRoom() int64 { return cmp.Or(q.Logs, defaultLogs) }

// LogRetention is how long they are kept.
func (q Quota) LogRetention() time.Duration {
	return time.Duration(cmp.Or(q.LogDays, defaultLogDays)) * 24 * time.Hour
}

// Fullness is how an account's state compared with its quota when it was last measured.
type Fullness int

// An app should go on working for a while, and most need to write in order to.
const (
	// Over stops new R2 objects and large KV values.
	Over Fullness = iota + 1
	// TwiceOver stops all that adds data.
	TwiceOver
)

// Fullness judges a size.
func (q Quota) Fullness(stored int64) Fullness {
	if q.Storage == 0 || stored <= q.Storage {
		return 0
	}
	return Fullness(min(stored/q.Storage, int64(TwiceOver)))
}

// Space is how full an account is on one node, and what the writes are told that this refuses.
type Space struct {
	Fullness Fullness
	Refusal  string
}

// SpaceOf returns what an account's quota allows.
func (s *Snapshot) SpaceOf(id string) Space {
	account := s.Accounts.Get(id)
	if account == nil || account.Fullness == 0 {
		return Space{}
	}
	return Space{account.Fullness, fmt.Sprintf("The account is over its storage quota of %s. "+
		"Delete data, purge what is deleted with hearth deleted purge, or ask the operator for more.", humanize.IBytes(uint64(account.Quota.Storage)))}
}

// EditAccount changes an account's quota, fullness or suspension.
func (tx *Tx) EditAccount(idOrName string, edit func(*Account)) (Account, error) {
	old, err := tx.FindAccount(idOrName)
	if err != nil {
		return Account{}, err
	}
	account := *old
	edit(&account)
	if q := account.Quota; q.Workers < 0 || q.Hostnames < 0 || q.Storage < 0 || q.Logs < 0 || q.MemoryPercent < 0 || q.MemoryPercent > 100 {
		return account, fail(ErrInvalid,
			"a quota cannot be negative, and the share of memory is 1 to 100 percent. 0 is no bound")
	}
	if err := Between("the days that logs are kept", account.Quota.LogDays, 0, maxLogDays); err != nil {
		return account, err
	}
	if account != *old {
		put(tx, &tx.Accounts, account.ID, account)
	}
	return account, nil
}

// CountWorkers counts those that the account deployed.
func (s *Snapshot) CountWorkers(account string) (count int) {
	for key := range s.Workers.Keys(account) {
		if !WorkerKey(key).IsBuiltIn() {
			count++
		}
	}
	return count
}

func (tx *Tx) checkWorkerQuota(id string) error {
	if account := tx.Accounts.Get(id); account != nil && account.Quota.Workers > 0 &&
		tx.CountWorkers(id) >= account.Quota.Workers {
		return fail(ErrInvalid, "the account has its quota of %d Workers. Delete one, or ask the operator for more",
			account.Quota.Workers)
	}
	return nil
}

// MayWriteObjects reports whether an account's quota lets its Durable Objects commit. If not, its alarms and queues are held.
func (s *Snapshot) MayWriteObjects(id string) bool {
	account := s.Accounts.Get(id)
	return account == nil || account.Fullness < TwiceOver
}
