package roster

import (
	"context"

	"github.com/hearth-workers/hearth/internal/state/lease"
)

// Target is a member that a host dials.
type Target struct {
	lease.Holder
	// Reach ends when connections to it are to be cut, as they would otherwise wait for a dead machine.
	Reach context.Context
	// Gone is for when its own node says that its process has ended.
	Gone func()
}

// Find returns the member at an address. It finds none but those of the host's own group.
func (l *Roster) Find(address string) (_ Target, found bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var best *member
	for _, other := range l.members {
		if other.record.Address == address && !other.record.expired() {
			best = other
		}
	}
	if best == nil {
		return Target{}, false
	}
	gone := func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		best.changeLocked(func() { best.record.Expires = 0 })
	}
	return Target{Holder: *best.record.Holder, Reach: best.reach, Gone: gone}, true
}
