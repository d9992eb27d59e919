package roster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/hearth-workers/hearth/internal/httpx/gate"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/state/lease"
	"github.com/hearth-workers/hearth/internal/store"
)

// As it starts, workerd tries out conditional writes on a key beside its record. These bound what it can keep there.
const (
	maxOwnKeys  = 8
	maxOwnValue = 4 << 10
)

var errNotOwn = errors.New("an instance may write only its own record, with its own address")

// Membership is how an instance belongs to its group.
type Membership struct {
	Group layout.Group
	// Lease is nil on a node that is cut off from the store. The instance then joins no group and
	// hosts no objects, and each of its calls to one fails.
	Lease *lease.Lease
	// Address is where the others dial it.
	Address string
	// OnMember is told where another member is dialed, before the instance is. It must not block.
	// The context ends when the instance has forgotten that member.
	OnMember func(ctx context.Context, address string)
	// OnLoss is called when another member has died, and about once a second while one may have.
	OnLoss func()
}

// leasedRecords keeps the records for an instance that lives by its node's lease.
type leasedRecords struct {
	rosters *Rosters
	monitor *Monitor
	config  Membership
	group   layout.Group

	life  context.Context
	stop  context.CancelFunc
	tasks sync.WaitGroup
	// writing is held for each of the instance's writes.
	writing sync.Mutex
	// meeting is held by meet, and guards met.
	meeting chan struct{}
	met     bool

	mu sync.Mutex
	// written has what the instance has written in the folder. The store gets none of it as it is.
	written map[string][]byte
	// instance and joined are its ID and its record in the store, once it has tried to join.
	instance string
	joined   record
	// left is set once the store has it as having left.
	left    bool
	members map[string]*member
	// gone has instances that have no record. They never will again.
	gone map[string]bool
}

// Open returns the monitor of an instance that is about to start.
func (r *Rosters) Open(config Membership) *Monitor {
	way := gate.New()
	if config.Lease != nil {
		way = config.Lease.Gate
	} else {
		way.Shut()
	}
	m := newMonitor(config.Group, r.config.Store, way)
	l := &leasedRecords{
		rosters: r,
		monitor: m,
		config:  config,
		group:   config.Group,
		meeting: make(chan struct{}, 1),
		written: map[string][]byte{},
		members: map[string]*member{},
		gone:    map[string]bool{},
	}
	l.life, l.stop = context.WithCancel(context.Background())
	m.leasedRecords = l
	if config.Lease != nil {
		r.add(l)
	}
	return m
}

// ownID is empty until the instance has tried to join.
func (l *leasedRecords) ownID() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.instance
}

func tagOf(value []byte) string { return fmt.Sprintf(`"%x"`, xxh3.Hash(value)) }

func (l *leasedRecords) Get(ctx context.Context, key string) ([]byte, string, error) {
	l.mu.Lock()
	value, isOwn := l.written[key]
	l.mu.Unlock()
	if isOwn {
		return value, tagOf(value), nil
	}
	instance, isRecord := l.group.InstanceOf(key)
	if !isRecord {
		return nil, "", store.ErrNotFound
	}
	other, err := l.learn(ctx, instance)
	if err != nil {
		return nil, "", err
	}
	l.mu.Lock()
	shown := other.record
	l.mu.Unlock()
	shown.Holder = nil
	value = shown.encode()
	return value, tagOf(value), nil
}

func (l *leasedRecords) Scan(ctx context.Context, prefix, after string, limit int) ([]store.Entry, error) {
	if err := l.meet(ctx); err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	keys := slices.Collect(maps.Keys(l.written))
	for instance := range l.members {
		keys = append(keys, l.group.MemberKey(instance))
	}
	slices.Sort(keys)
	var entries []store.Entry
	for _, key := range keys {
		if strings.HasPrefix(key, prefix) && key > after && len(entries) < limit {
			entries = append(entries, store.Entry{Key: key, Size: int64(len(l.written[key])), Modified: time.Now()})
		}
	}
	return entries, nil
}

func (l *leasedRecords) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.mu.Lock()
	old, exists := l.written[key]
	full := !exists && len(l.written) == maxOwnKeys
	l.mu.Unlock()

	current := store.Nothing
	if exists {
		current = store.Condition(tagOf(old))
	}
	if only != store.Anything && only != current {
		return "", store.ErrConflict
	}
	if full || len(value) > maxOwnValue {
		return "", errNotOwn
	}
	if instance, isRecord := l.group.InstanceOf(key); isRecord {
		if err := l.takeRecord(ctx, instance, value, !exists); err != nil {
			return "", err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.written[key] = value
	return tagOf(value), nil
}

// takeRecord acts on the instance's first record, and on its last. Those between are renewals.
func (l *leasedRecords) takeRecord(ctx context.Context, instance string, value []byte, first bool) error {
	r, ok := parseRecord(value)
	l.mu.Lock()
	isOwn := ok && r.Address == l.config.Address && (l.instance == "" || l.instance == instance)
	if isOwn && l.instance == "" && l.config.Lease != nil {
		l.instance = instance
		l.joined = r
		l.joined.Expires = never
		l.joined.Holder = &l.config.Lease.Holder
	}
	joined := l.joined
	l.mu.Unlock()

	switch {
	case !isOwn:
		return errNotOwn
	case r.Expires == 0:
		defer l.monitor.markReleased()
		// If the store fails, leave tries again.
		l.tellOfLeaving(false)
		_ = l.storeLeaving(ctx)
	case first && l.config.Lease != nil:
		// Nobody may find the instance named as a leader before they can find this. With its
		// condition, a try that lands late cannot undo the leaving. What it meets is an earlier try.
		err := store.Create(ctx, l.monitor.store, l.group.MemberKey(instance), joined.encode())
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
	return nil
}

// Delete is how workerd clears away a dead member's record, once it has adopted the alarms.
func (l *leasedRecords) Delete(ctx context.Context, key string) error {
	instance, isRecord := l.group.InstanceOf(key)
	l.mu.Lock()
	if !isRecord {
		delete(l.written, key)
	}
	other := l.members[instance]
	isDead := other != nil && other.record.expired()
	l.mu.Unlock()
	if !isDead {
		return nil
	}
	if err := l.monitor.store.Delete(ctx, key); err != nil {
		return err
	}
	l.forget(instance)
	return nil
}

// leaving returns the instance's last record. It reports false if there is none to send or store.
func (l *leasedRecords) leaving() (instance string, last record, owed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	last = l.joined
	last.Expires = 0
	return l.instance, last, l.instance != "" && !l.left
}

func (l *leasedRecords) tellOfLeaving(died bool) {
	if instance, last, owed := l.leaving(); owed {
		l.rosters.tell(l.liveNodes(), news{Worker: l.group.Worker, Instance: instance, Record: last.encode(), Died: died})
	}
}

func (l *leasedRecords) storeLeaving(ctx context.Context) error {
	instance, last, owed := l.leaving()
	if !owed {
		return nil
	}
	err := store.Put(ctx, l.monitor.store, l.group.MemberKey(instance), last.encode())
	l.mu.Lock()
	defer l.mu.Unlock()
	l.left = err == nil
	return err
}

func (l *leasedRecords) leave(ctx context.Context) {
	l.rosters.remove(l)
	l.tellOfLeaving(true)
	l.mu.Lock()
	l.stop()
	l.mu.Unlock()
	l.tasks.Wait()
	keepTrying(ctx, l.storeLeaving)
}
