// Package lease follows the leases by which stateful instances are members of their groups.
//
// workerd writes and renews its own lease, through the S3 gateway. An instance's objects can be
// taken over only once its lease has run out, 20 s after the last renewal. This package watches
// that traffic to do two things that workerd cannot. It cuts short the lease of a process that is
// known to be dead. And it makes calls wait for a dead instance's objects, instead of failing.
package lease

import (
	"context"
	"encoding/json"
	"iter"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/hearth-workers/hearth/internal/state/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// duration is how long workerd makes a lease last.
const duration = 20 * time.Second

// lease is the part of workerd's record that Hearth reads.
type lease struct {
	// Address is where the group's other instances reach this one.
	Address string `json:"address"`
	// Expires is in Unix milliseconds. It is 0 once the lease is given up.
	Expires int64 `json:"expires_ms"`
}

func (l lease) expiry() time.Time { return time.UnixMilli(l.Expires) }

// parseLease reports false for a key or a value that is no lease.
func parseLease(key string, value []byte) (l lease, ok bool) {
	ok = layout.IsLease(key) && json.Unmarshal(value, &l) == nil
	return l, ok
}

// Membership says whether another node's process is alive. *peer.Cluster implements it.
type Membership interface {
	WatchProcess(ctx context.Context, address string) iter.Seq[bool]
}

// Leases is a node's part.
type Leases struct {
	Store      store.Store
	Membership Membership
	// Dir is a folder of the node's that outlasts it, for a list of the leases that its instances hold.
	Dir string
}

// Monitor follows one instance's lease, and those of the others in its group.
// The S3 gateway shows it the instance's traffic. Keys are those of the instance's bucket.
type Monitor struct {
	leases *Leases
	group  layout.Group
	onLoss func()

	life  context.Context
	stop  context.CancelFunc
	tasks sync.WaitGroup
	// expiries lets all the lookups that wait for one lease share its polling.
	expiries singleflight.Group

	// membersChecked and released are closed by checkMembers and AfterWrite.
	membersChecked, released chan struct{}
	markReleased             func()

	mu sync.Mutex
	// own is the key of the instance's own lease, once it has tried to write one.
	own       string
	members   map[string]*member // by the keys of their leases
	lastWrite time.Time
	// lookups has a channel for each read of an object's leader that is under way, closed at its end.
	lookups map[chan struct{}]struct{}
}

// Monitor begins to follow an instance that is about to start. onLoss is called about once a
// second while another instance of the group is dead, but still has a lease.
func (l *Leases) Monitor(group layout.Group, onLoss func()) *Monitor {
	m := &Monitor{
		leases:         l,
		group:          group,
		onLoss:         onLoss,
		membersChecked: make(chan struct{}),
		released:       make(chan struct{}),
		members:        map[string]*member{},
		lookups:        map[chan struct{}]struct{}{},
	}
	m.markReleased = sync.OnceFunc(func() { close(m.released) })
	m.life, m.stop = context.WithCancel(context.Background())
	m.tasks.Go(m.checkMembers)
	return m
}

// BeforeWrite is told of a write before it is sent, as it may land even if no answer comes.
// The value may be nil if it is large.
func (m *Monitor) BeforeWrite(key string, value []byte) {
	l, isLease := parseLease(key, value)
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case !layout.IsLease(key):
		m.lastWrite = time.Now()
	case isLease && m.own == "":
		// The first lease that an instance writes is its own.
		m.own = key
		m.leases.remember(m.group.StoreKey(key), l.Address)
	}
}

// AfterWrite is told of a write that has landed.
func (m *Monitor) AfterWrite(key string, value []byte) {
	l, isLease := parseLease(key, value)
	if isLease && l.Expires == 0 && key == m.ownKey() {
		m.markReleased()
	}
}

func (m *Monitor) ownKey() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.own
}

// Released is closed once the instance has handed over its objects and given up its lease.
func (m *Monitor) Released() <-chan struct{} { return m.released }

// LastWrite is when the instance last wrote anything but a lease.
func (m *Monitor) LastWrite() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.lastWrite
}

// Close ends the monitor of an instance whose process has ended, and whose bucket is closed. If
// the instance still has a lease, Close expires it, so that its objects can be taken over at
// once. It keeps trying while ctx lasts, and the lease would.
func (m *Monitor) Close(ctx context.Context) {
	m.mu.Lock()
	m.stop()
	m.mu.Unlock()
	m.tasks.Wait()

	own := m.ownKey()
	if own == "" {
		return
	}
	key := m.group.StoreKey(own)
	select {
	case <-m.released:
	default:
		m.leases.expireWithRetries(ctx, key)
	}
	m.leases.forget(key)
}
