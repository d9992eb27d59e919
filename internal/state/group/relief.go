package group

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/backoff"
	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

// Some of what a host piles up goes only with its process: the alarms that it has scheduled,
// and the files and memory that every object leaves behind. A hand-over is the relief for all of these.

const (
	// measureEvery is the least time between two measurements of the members' disks. With many
	// files they are spaced further, so that they take no more than one part in measureShare of a core.
	measureEvery = 5 * time.Second
	measureShare = 50
	// wakeSpeed is about how many bytes of an object a new host opens in a second.
	wakeSpeed = 50 << 20
)

// reliefPause spaces an account's hand-overs for its disk. The objects that are in use may be over the limit by themselves.
var reliefPause = backoff.Doubling{First: time.Minute, Max: time.Hour}

// relieveMemory retires a Worker's hosts that would otherwise run out of memory.
func (g *Groups) relieveMemory(worker catalog.WorkerKey) {
	for _, m := range g.servingMembers(worker) {
		switch {
		case m.pacer.HerdIsNear():
			g.config.Log.Info("a host is handed over, so that its many alarms can be run at a pace", "worker", worker)
			m.instance.Retire()
		case m.pacer.IsFillingWithLeftovers():
			g.config.Log.Info("a host is handed over, to free the memory that its closed objects have left", "worker", worker)
			m.instance.Retire()
		}
	}
}

// wakeCost is about what the next host would spend on joining, and on opening an object of a size.
func (m *member) wakeCost(objectSize int64) time.Duration {
	// An opening takes about twice as many round trips to the store as a join.
	return 3*m.joinTook + time.Duration(float64(objectSize)/wakeSpeed*float64(time.Second))
}

func (m *member) measureDisk() {
	use := m.process.DiskUse()
	m.instance.SetWakeCost(m.wakeCost(use.Largest))
	m.mu.Lock()
	defer m.mu.Unlock()
	m.disk = use
}

func (m *member) diskUse() workerd.DiskUse {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.disk
}

// BoundDisks keeps each account's copies of objects within Config.AccountDisk, until ctx ends.
func (g *Groups) BoundDisks(ctx context.Context) {
	type relief struct {
		at    time.Time
		pause time.Duration
	}
	relieved := map[string]relief{}
	for wait := measureEvery; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		began := time.Now()
		for account, members := range g.measureDisks() {
			last := relieved[account]
			if time.Since(last.at) < last.pause {
				continue
			}
			if g.relieveDisk(members) {
				relieved[account] = relief{at: time.Now(), pause: reliefPause.After(last.pause)}
			} else {
				delete(relieved, account)
			}
		}
		wait = max(measureEvery, measureShare*time.Since(began))
	}
}

// measureDisks returns the members, by account.
func (g *Groups) measureDisks() map[string][]*member {
	accounts := map[string][]*member{}
	for _, worker := range g.workers() {
		for _, m := range g.servingMembers(worker) {
			m.measureDisk()
			accounts[worker.Account()] = append(accounts[worker.Account()], m)
		}
	}
	return accounts
}

// relieveDisk keeps those of an account's members that fit, the last used first, and retires the others.
// It reports whether there were any.
func (g *Groups) relieveDisk(members []*member) (retired bool) {
	idleFor := map[*member]time.Duration{}
	for _, m := range members {
		idleFor[m] = m.idleFor()
	}
	slices.SortFunc(members, func(a, b *member) int { return cmp.Compare(idleFor[a], idleFor[b]) })
	room := g.config.AccountDisk
	for _, m := range members {
		size := m.diskUse().Total
		if size <= room {
			room -= size
			continue
		}
		g.config.Log.Warn("a host is handed over, as its account's objects take more than --account-disk", "worker", m.ref.Worker, "bytes", size)
		m.instance.Retire()
		retired = true
	}
	return retired
}
