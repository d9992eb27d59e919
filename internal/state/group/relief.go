package group

import (
	"cmp"
	"context"
	"maps"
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
	measureEvery = 2 * time.Second
	measureShare = 50
	// wakeSpeed is about how many bytes of an object a new host opens in a second.
	wakeSpeed = 50 << 20
)

// reliefPause spaces an account's hand-overs for its disk. The objects that are in use may be over the limit by themselves.
var reliefPause = backoff.Doubling{First: 15 * time.Second, Max: 5 * time.Minute}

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

// BoundDisks keeps each account's copies of objects within Config.AccountDisk, until ctx ends. An account that is over
// has its hosts handed over. If it is over again soon after, the objects that it uses do not fit, and HasDisk stops their growth.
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
		over := map[string]bool{}
		for account, members := range g.measureDisks() {
			over[account] = diskOf(members) > g.config.AccountDisk
			if last := relieved[account]; over[account] && time.Since(last.at) >= last.pause {
				g.relieveDisk(members)
				relieved[account] = relief{at: time.Now(), pause: reliefPause.After(last.pause)}
				// Its next hosts begin with nothing, which may be all that it needs.
				over[account] = last.pause > 0
			}
		}
		maps.DeleteFunc(relieved, func(account string, last relief) bool { return !over[account] && time.Since(last.at) >= last.pause })
		g.overDisk.Store(&over)
		wait = max(measureEvery, measureShare*time.Since(began))
	}
}

// HasDisk reports whether an account may open further objects on this node, and those that are open may grow.
func (g *Groups) HasDisk(account string) bool {
	over := g.overDisk.Load()
	return over == nil || !(*over)[account]
}

func diskOf(members []*member) (total int64) {
	for _, m := range members {
		total += m.diskUse().Total
	}
	return total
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
func (g *Groups) relieveDisk(members []*member) {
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
	}
}
