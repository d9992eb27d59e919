package roster

import (
	"context"

	"github.com/hearth-workers/hearth/internal/state/lease"
)

// Target is a member that an instance dials.
type Target struct {
	lease.Holder
	// Reach ends when connections to it are to be cut, as they would otherwise wait for a dead machine.
	Reach context.Context
	// Gone is for when its own node says that its process has ended.
	Gone func()
}

// Find returns the member at an address. It finds none but those of the instance's own group.
func (m *Monitor) Find(address string) (_ Target, found bool) {
	l := m.leasedRecords
	l.mu.Lock()
	defer l.mu.Unlock()
	// One that has left still sends callers on, until its process ends.
	var best *member
	for _, other := range l.members {
		if r := other.record; r.Holder != nil && r.Address == address && (best == nil || !r.expired()) {
			best = other
		}
	}
	if best == nil || best.standing == lease.Ended {
		return Target{}, false
	}
	gone := func() {
		if l.lives(best) {
			l.config.OnLoss()
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		best.changeLocked(func() { best.record.Expires = 0 })
	}
	return Target{Holder: *best.record.Holder, Reach: best.reach, Gone: gone}, true
}
