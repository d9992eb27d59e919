package lease

import (
	"context"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/state/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// When an object's instance is dead and its lease is not, workerd fails a fetch for the object at
// once, and an RPC after looking up its leader for under a second. To make calls wait instead:
//
//  1. The monitor asks the cluster's membership about each instance whose lease it has seen.
//  2. While one is dead, it calls onLoss, which makes stubs send a probe before each call.
//  3. A probe is an RPC, so workerd looks up the object's leader. AwaitTakeover delays the
//     answer until the dead instance's lease has run out, and the object can start elsewhere.

const (
	checkMembersTimeout = 2 * time.Second
	// pollEvery spaces the reads of a dead instance's lease. The store cannot tell of a change.
	pollEvery = 100 * time.Millisecond
)

// member is another instance of the group. The monitor's lock guards expiry and dead.
type member struct {
	expiry time.Time
	dead   bool
	// checked is closed once it is known whether it is dead.
	checked chan struct{}
}

// checkMembers finds the instances that have a lease as this one starts.
// Should the store fail, they are found later, when workerd reads their leases.
func (m *Monitor) checkMembers() {
	defer close(m.membersChecked)
	ctx, cancel := context.WithTimeout(m.life, checkMembersTimeout)
	defer cancel()
	keys, _ := store.List(ctx, m.leases.Store, m.group.StoreKey(layout.LeaseFolder))
	var checks errgroup.Group
	checks.SetLimit(atOnce)
	for _, key := range keys {
		checks.Go(func() error {
			value, _, _ := m.leases.Store.Get(ctx, key)
			if other := m.noteMember(layout.LeaseFolder+path.Base(key), value); other != nil {
				<-other.checked
			}
			return nil
		})
	}
	_ = checks.Wait()
}

// MembersChecked is closed once onLoss has been called for the instances that were dead before this one began.
func (m *Monitor) MembersChecked() <-chan struct{} { return m.membersChecked }

// AfterRead is told of a value that the instance has read.
func (m *Monitor) AfterRead(key string, value []byte) { m.noteMember(key, value) }

// noteMember returns the member whose lease this is, or nil if it is no live lease of another instance.
func (m *Monitor) noteMember(key string, value []byte) *member {
	l, ok := parseLease(key, value)
	if !ok {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	other := m.members[key]
	if other == nil {
		if key == m.own || time.Now().After(l.expiry()) || m.life.Err() != nil {
			return nil
		}
		other = &member{checked: make(chan struct{})}
		m.members[key] = other
		m.tasks.Go(func() { m.follow(key, l.Address, other) })
	}
	other.expiry = l.expiry()
	return other
}

// follow keeps a member's state up to date, until its lease has run out.
func (m *Monitor) follow(key, address string, other *member) {
	markChecked := sync.OnceFunc(func() { close(other.checked) })
	defer markChecked()
	for alive := range m.leases.Membership.WatchProcess(m.life, address) {
		m.mu.Lock()
		other.dead = !alive
		expired := time.Now().After(other.expiry)
		if expired {
			delete(m.members, key)
		}
		m.mu.Unlock()

		if !alive {
			m.onLoss()
		}
		markChecked()
		if expired {
			return
		}
	}
}

// Alone reports whether the instance knows of no other that has a lease.
func (m *Monitor) Alone() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, other := range m.members {
		if !time.Now().After(other.expiry) {
			return false
		}
	}
	return true
}

func (m *Monitor) isDead(key string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	other := m.members[key]
	return other != nil && other.dead
}

// AwaitTakeover is told of a value that the instance is about to be given. If that names a dead
// instance as an object's leader, it waits until the object can be taken over, and reports true.
// The value must then be read again.
func (m *Monitor) AwaitTakeover(ctx context.Context, key string, value []byte) (waited bool) {
	var leader struct{ Node string }
	if !layout.IsLeader(key) || json.Unmarshal(value, &leader) != nil {
		return false
	}
	leaseKey := layout.LeaseOf(leader.Node)
	if !m.isDead(leaseKey) {
		return false
	}
	expired := m.expiries.DoChan(leaseKey, func() (any, error) {
		m.awaitExpiry(leaseKey)
		return nil, nil
	})
	select {
	case <-expired:
	case <-ctx.Done():
	}
	return true
}

// awaitExpiry gives up after a lease's length: a lease that is still renewed then belongs to an
// instance that only this node cannot reach.
func (m *Monitor) awaitExpiry(key string) {
	ctx, cancel := context.WithTimeout(m.life, duration+time.Second)
	defer cancel()
	for m.isDead(key) {
		value, _, err := m.leases.Store.Get(ctx, m.group.StoreKey(key))
		l, ok := parseLease(key, value)
		if err != nil || !ok || time.Now().After(l.expiry()) {
			return
		}
		select {
		case <-time.After(pollEvery):
		case <-ctx.Done():
			return
		}
	}
}

// BeginRead is told of a read as it begins. Call the result when it has been answered.
func (m *Monitor) BeginRead(key string) (end func()) {
	if !layout.IsLeader(key) {
		return func() {}
	}
	done := make(chan struct{})
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lookups[done] = struct{}{}
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.lookups, done)
		close(done)
	}
}

// AwaitLookups waits for the lookups of objects' leaders that are under way now. Each may be
// the first step of a call to another instance. It reports false if ctx ended first.
func (m *Monitor) AwaitLookups(ctx context.Context) bool {
	m.mu.Lock()
	lookups := slices.Collect(maps.Keys(m.lookups))
	m.mu.Unlock()
	for _, done := range lookups {
		select {
		case <-done:
		case <-ctx.Done():
			return false
		}
	}
	return true
}
