package figures

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	// FlushEvery is how often Counter.Flush should be called.
	FlushEvery = 5 * time.Second
	// A minute stays in memory for a while after it is written, for readers whose listing is older than that.
	keepWritten = 3 * time.Minute
	// giveUpAfter is for a minute that the store does not take. Its hour is joined soon after.
	giveUpAfter = 50 * time.Minute
	atOnce      = 16
	// idleCPU is more than an instance uses in a minute with nothing to do. Writing that down would cost more.
	idleCPU = 100 * time.Millisecond
)

// Counter is a node's. It does not count storage Workers.
type Counter struct {
	store store.Store
	// meterOf is catalog.Snapshot.MeterOf. Files and readers know Workers only by their meters.
	meterOf func(catalog.WorkerKey) catalog.WorkerKey
	run     string

	mu sync.Mutex
	// minutes has those that are in memory, oldest first.
	minutes []*minute
}

type minute struct {
	start    time.Time
	accounts map[string]ByWorker
	// written has the accounts that need no more tries.
	written map[string]bool
}

// NewCounter returns one that writes to a store.
func NewCounter(s store.Store, meterOf func(catalog.WorkerKey) catalog.WorkerKey) *Counter {
	return &Counter{store: s, meterOf: meterOf, run: rand.Text()[:10]}
}

func (c *Counter) keyOf(account string, m *minute) string {
	return folderOf(account) + m.start.UTC().Format(minuteLayout) + "-" + c.run + suffix
}

func (c *Counter) figureLocked(worker catalog.WorkerKey) *Figure {
	now := time.Now()
	if len(c.minutes) == 0 || now.Sub(c.minutes[len(c.minutes)-1].start) >= time.Minute {
		c.minutes = append(c.minutes, &minute{start: now.Truncate(time.Minute), accounts: map[string]ByWorker{}, written: map[string]bool{}})
	}
	accounts := c.minutes[len(c.minutes)-1].accounts
	workers := accounts[worker.Account()]
	if workers == nil {
		workers = ByWorker{}
		accounts[worker.Account()] = workers
	}
	return workers.of(worker)
}

// Add counts something for a Worker, in the present minute.
func (c *Counter) Add(worker catalog.WorkerKey, more Figure) {
	if worker.IsStorage() {
		return
	}
	meter := c.meterOf(worker)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.figureLocked(meter).Add(&more)
}

// Served counts a request.
func (c *Counter) Served(worker catalog.WorkerKey, latency time.Duration, failed bool) {
	if worker.IsStorage() {
		return
	}
	bucket := bucketOf(latency)
	meter := c.meterOf(worker)
	c.mu.Lock()
	defer c.mu.Unlock()
	f := c.figureLocked(meter)
	f.Requests++
	f.addLatency(bucket, 1)
	if failed {
		f.Errors++
	}
}

func (b ByWorker) isIdle() bool {
	for _, f := range b {
		if f.Requests+f.Errors+f.Kills+f.Starts+f.Dropped > 0 || f.CPU > idleCPU {
			return false
		}
	}
	return true
}

// Flush writes the minutes that are over. With all, which is for a node that stops, it writes the present one too.
func (c *Counter) Flush(ctx context.Context, now time.Time, all bool) error {
	c.mu.Lock()
	c.minutes = slices.DeleteFunc(c.minutes, func(m *minute) bool {
		age := now.Sub(m.start)
		return age > giveUpAfter || age > keepWritten && len(m.written) == len(m.accounts)
	})
	type due struct {
		*minute
		account string
	}
	var files []due
	for _, m := range c.minutes {
		for account := range m.accounts {
			if !m.written[account] && (all || now.Sub(m.start) >= time.Minute) {
				files = append(files, due{m, account})
			}
		}
	}
	c.mu.Unlock()

	var writes errgroup.Group
	writes.SetLimit(atOnce)
	for _, f := range files {
		writes.Go(func() (err error) {
			if workers := c.copyOf(f.minute, f.account, nil); !workers.isIdle() {
				err = store.Put(ctx, c.store, c.keyOf(f.account, f.minute), workers.pack())
			}
			if err == nil {
				c.mu.Lock()
				defer c.mu.Unlock()
				f.written[f.account] = true
			}
			return err
		})
	}
	return writes.Wait()
}

func (c *Counter) copyOf(m *minute, account string, wanted map[catalog.WorkerKey]bool) ByWorker {
	c.mu.Lock()
	defer c.mu.Unlock()
	copied := ByWorker{}
	for worker, figure := range m.accounts[account] {
		if wanted == nil || wanted[worker] {
			copied.of(worker).Add(figure)
		}
	}
	return copied
}

// Recent returns what the node has in memory of some Workers, by the key of the file that has it or is to.
func (c *Counter) Recent(workers []catalog.WorkerKey) map[string]ByWorker {
	c.mu.Lock()
	minutes := slices.Clone(c.minutes)
	c.mu.Unlock()
	files := map[string]ByWorker{}
	for account, wanted := range byAccount(workers) {
		for _, m := range minutes {
			if found := c.copyOf(m, account, wanted); len(found) > 0 {
				files[c.keyOf(account, m)] = found
			}
		}
	}
	return files
}

// AllOf stands for every Worker of an account, in a list of those whose figures are wanted.
func AllOf(account string) catalog.WorkerKey { return catalog.KeyOf(account, "") }

// byAccount has nil for an account that is wanted whole.
func byAccount(workers []catalog.WorkerKey) map[string]map[catalog.WorkerKey]bool {
	accounts := map[string]map[catalog.WorkerKey]bool{}
	for _, worker := range workers {
		if accounts[worker.Account()] == nil {
			accounts[worker.Account()] = map[catalog.WorkerKey]bool{}
		}
		accounts[worker.Account()][worker] = true
	}
	for account, wanted := range accounts {
		if wanted[AllOf(account)] {
			accounts[account] = nil
		}
	}
	return accounts
}
