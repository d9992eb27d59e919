// Package roster is how a stateful instance knows the others of its group.
//
// workerd learns that from its bucket. Each instance renews a record there every 3 s, reads all
// the others', and takes over the objects of one whose record has run out. Left alone, that costs
// requests to the store for each instance, takes 20 s, and trusts every machine's clock.
//
// So the node answers that traffic itself. The store is told only that an instance has joined, under
// which node's lease, and that it has left. To workerd a member's record never runs out, until the
// member has left or that lease has ended.
//
//	monitor.go  the store as one instance sees it
//	leased.go   the instance's own record, and its joining and leaving
//	members.go  the other members, and waiting for a dead one's objects
//	dial.go     which member an address stands for
package roster

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/httpx/gate"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// Monitor is the store as one instance's S3 gateway sees it. It implements store.Store.
type Monitor struct {
	*leasedRecords
	group layout.Group
	// store has all but the records, and gate guards the way to it.
	store store.Store
	gate  *gate.Gate

	released     chan struct{}
	markReleased func()

	mu        sync.Mutex
	lastWrite time.Time
	// lookups has a channel for each read of an object's leader that is under way, closed at its end.
	lookups map[chan struct{}]struct{}
}

func newMonitor(group layout.Group, s store.Store, g *gate.Gate) *Monitor {
	m := &Monitor{group: group, store: s, gate: g, released: make(chan struct{}), lookups: map[chan struct{}]struct{}{}}
	m.markReleased = sync.OnceFunc(func() { close(m.released) })
	return m
}

// storeFor returns where a key or a prefix is kept, once that may be used.
func (m *Monitor) storeFor(ctx context.Context, key string) (store.Store, error) {
	if m.group.InMemberFolder(key) {
		return m.leasedRecords, nil
	}
	return m.store, m.gate.Wait(ctx)
}

// Get implements store.Store.
func (m *Monitor) Get(ctx context.Context, key string) ([]byte, string, error) {
	if strings.HasPrefix(key, m.group.StoreKey(layout.DeployFolder)) {
		return nil, "", store.ErrNotFound
	}
	isLookup := m.group.IsLeader(key)
	if isLookup {
		defer m.beginLookup()()
	}
	s, err := m.storeFor(ctx, key)
	if err != nil {
		return nil, "", err
	}
	value, tag, err := s.Get(ctx, key)
	if err == nil && isLookup && m.awaitTakeover(ctx, leaderIn(value)) {
		return s.Get(ctx, key)
	}
	return value, tag, err
}

// leaderIn returns the instance that a layout.LeaderFile names, if any.
func leaderIn(file []byte) string {
	var leader struct{ Node string }
	_ = json.Unmarshal(file, &leader)
	return leader.Node
}

// RunsElsewhere reports whether an object's layout.LeaderFile names another member that lives.
func (m *Monitor) RunsElsewhere(file []byte) bool { return m.isLiveMember(leaderIn(file)) }

// Write implements store.Store.
func (m *Monitor) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
	if !m.group.InMemberFolder(key) {
		m.mu.Lock()
		m.lastWrite = time.Now()
		m.mu.Unlock()
	}
	s, err := m.storeFor(ctx, key)
	if err != nil {
		return "", err
	}
	return s.Write(ctx, key, value, only)
}

// Scan implements store.Store.
func (m *Monitor) Scan(ctx context.Context, prefix, after string, limit int) ([]store.Entry, error) {
	s, err := m.storeFor(ctx, prefix)
	if err != nil {
		return nil, err
	}
	return s.Scan(ctx, prefix, after, limit)
}

// Delete implements store.Store.
func (m *Monitor) Delete(ctx context.Context, key string) error {
	s, err := m.storeFor(ctx, key)
	if err != nil {
		return err
	}
	return s.Delete(ctx, key)
}

// Released is closed once the instance has handed over its objects, and left its group.
func (m *Monitor) Released() <-chan struct{} { return m.released }

// LastWrite is when the instance last wrote anything but its own record.
func (m *Monitor) LastWrite() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.lastWrite
}

// Close ends the monitor of an instance whose process has ended, and whose bucket is closed. If
// the instance is still a member, Close makes it leave, so that its objects can be taken over at
// once. It keeps trying to record that while ctx lasts.
func (m *Monitor) Close(ctx context.Context) { m.leave(ctx) }

func (m *Monitor) beginLookup() (end func()) {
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
