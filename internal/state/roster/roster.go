// Package roster is how a host knows the others of its group.
//
// workerd learns that from its bucket. Each host renews a record there every 3 s, reads all
// the others', and takes over the objects of one whose record has run out. Left alone, that costs
// requests to the store for each host, takes 20 s, and trusts every machine's clock.
//
// So the node answers that traffic itself. The store is told only that a host has joined, under
// which node's lease, and that it has left. To workerd a member's record never runs out, until the
// member has left or that lease has ended. "Instance" here is workerd's ID for a host.
//
//	roster.go   the host's own record, and its joining and leaving
//	members.go  the other members, and waiting for a dead one's objects
//	census.go   a look at the members before the host has joined
//	correct.go  making workerd see that a member has gone
//	dial.go     which member an address stands for
//	rosters.go  the news that nodes send each other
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

	"github.com/hearth-workers/hearth/internal/backoff"

	"github.com/zeebo/xxh3"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/state/lease"
	"github.com/hearth-workers/hearth/internal/store"
)

// As it starts, workerd tries out conditional writes on a key beside its record. These bound what it can keep there.
const (
	maxOwnKeys  = 8
	maxOwnValue = 4 << 10
)

// leaveFor bounds the tries to record that a member has left. It is as long as a record that workerd wrote would last.
const leaveFor = 20 * time.Second

var errNotOwn = errors.New("an instance may write only its own record, with its own address")

// Membership is how a host belongs to its group.
type Membership struct {
	Group layout.Group
	Lease *lease.Lease
	// Address is where the others dial it.
	Address string
	// OnMember is told where another member is dialed, before the host is. It must not block.
	// The context ends when the host has forgotten that member.
	OnMember func(ctx context.Context, address string)
	Listener Listener
	// HasAlarms reports whether a dead member may have alarms that no other has adopted.
	HasAlarms func(ctx context.Context, instance string) (bool, error)
	// ProbedClass is the unique key of the class in which Listener.Probe looks.
	ProbedClass string
}

// Listener is the host's own part in its group's moves.
type Listener interface {
	// OtherMoves says that another member is leaving or missing, or is so no longer. It must not block.
	OtherMoves(instance string, isMoving bool)
	// AwaitCalls waits, for a bounded time, for the calls that the host may have passed on to another member.
	AwaitCalls(context.Context)
	// Probe has the host fetch from the object of this name, and returns when that has failed.
	Probe(ctx context.Context, name string)
	// IsLeaving reports whether the host is giving up its objects, or is about to.
	IsLeaving() bool
	// Released says that it has done so, and has left the group.
	Released()
}

// Roster keeps the folder of members' records for one host. For that folder it implements store.Store.
type Roster struct {
	rosters *Rosters
	store   store.Store
	config  Membership
	group   layout.Group

	life  context.Context
	stop  context.CancelFunc
	tasks sync.WaitGroup
	// writing is held for each of the host's writes.
	writing sync.Mutex
	// meeting is held by meet, and guards met.
	meeting chan struct{}
	met     bool

	mu sync.Mutex
	// written has what the host has written in the folder. The store gets none of it as it is.
	written map[string][]byte
	// instance and joined are its ID and its record in the store, once it has tried to join.
	instance string
	joined   record
	// over is set once it has left, and left once the store has that.
	over, left bool
	members    map[string]*member
	// gone has instances that have no record. They never will again.
	gone map[string]bool
	// probes maps each object that is being probed for to the member that it is said to run in.
	probes sync.Map
}

// Open returns the roster of a host that is about to start.
func (r *Rosters) Open(config Membership) *Roster {
	l := &Roster{
		rosters: r,
		store:   r.config.Store,
		config:  config,
		group:   config.Group,
		meeting: make(chan struct{}, 1),
		written: map[string][]byte{},
		members: map[string]*member{},
		gone:    map[string]bool{},
	}
	l.life, l.stop = context.WithCancel(context.Background())
	r.add(l)
	return l
}

// ID is the host's instance. It is empty until the host has tried to join.
func (l *Roster) ID() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.instance
}

func tagOf(value []byte) string { return fmt.Sprintf(`"%x"`, xxh3.Hash(value)) }

// Get implements store.Store.
func (l *Roster) Get(ctx context.Context, key string) ([]byte, string, error) {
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
	value = l.show(other).encode()
	return value, tagOf(value), nil
}

// Scan implements store.Store.
func (l *Roster) Scan(ctx context.Context, prefix, after string, limit int) ([]store.Entry, error) {
	if err := l.meet(ctx); err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	keys := slices.Collect(maps.Keys(l.written))
	for instance, other := range l.members {
		keys = append(keys, l.group.MemberKey(instance))
		if other.record.expired() && !other.clearing && l.life.Err() == nil {
			other.clearing = true
			l.tasks.Go(func() { l.clearAway(instance, other) })
		}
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

// Write implements store.Store.
func (l *Roster) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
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

// takeRecord acts on the host's first record, and on its last. Those between are renewals.
func (l *Roster) takeRecord(ctx context.Context, instance string, value []byte, first bool) error {
	r, ok := parseRecord(value)
	l.mu.Lock()
	isOwn := ok && r.Address == l.config.Address && (l.instance == "" || l.instance == instance)
	if isOwn && l.instance == "" {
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
		defer l.config.Listener.Released()
		// If the store fails, Close tries again.
		l.tellOfEnd()
		_ = l.storeLastRecord(ctx)
	case first:
		// The record must be in the store before the host can lead an object. It is only ever created,
		// so a try that lands late cannot replace the record that says that the host has left.
		// A conflict means that an earlier try has landed.
		err := store.Create(ctx, l.store, l.group.MemberKey(instance), joined.encode())
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
	return nil
}

// Delete implements store.Store, for the host's own keys. Members' records are the node's to delete; see clearAway.
func (l *Roster) Delete(_ context.Context, key string) error {
	if _, isRecord := l.group.InstanceOf(key); !isRecord {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.written, key)
	}
	return nil
}

// lastRecord returns the record which says that the host has left. It reports false if there is none to send or store.
func (l *Roster) lastRecord() (instance string, last record, owed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	last = l.joined
	last.Expires = 0
	return l.instance, last, l.instance != "" && !l.left
}

func (l *Roster) isOver() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.over
}

// tellOfEnd tells the members that it knows of. One that it hears of later is told so in the answer to its news.
func (l *Roster) tellOfEnd() {
	l.mu.Lock()
	l.over = true
	l.mu.Unlock()
	if instance, last, owed := l.lastRecord(); owed {
		ctx, cancel := context.WithTimeout(context.Background(), l.rosters.config.Timing.Message)
		defer cancel()
		l.rosters.tell(ctx, l.liveNodes(), news{Worker: l.group.Worker, Instance: instance, Record: last.encode()})
	}
}

// TellOfLeaving makes the other members hold their calls. It returns when those that they had taken are answered.
func (l *Roster) TellOfLeaving(ctx context.Context) {
	l.mu.Lock()
	own := news{Worker: l.group.Worker, Instance: l.instance, Record: l.joined.encode(), Leaving: true}
	l.mu.Unlock()
	l.rosters.tell(ctx, l.liveNodes(), own)
}

func (l *Roster) storeLastRecord(ctx context.Context) error {
	instance, last, owed := l.lastRecord()
	if !owed {
		return nil
	}
	err := store.Put(ctx, l.store, l.group.MemberKey(instance), last.encode())
	l.mu.Lock()
	defer l.mu.Unlock()
	l.left = err == nil
	return err
}

// Close is for a host whose process has ended, and whose bucket is closed. If the host is still a member,
// Close makes it leave, so that its objects can be taken over at once. It keeps trying to record that while ctx lasts.
func (l *Roster) Close(ctx context.Context) {
	l.rosters.remove(l)
	if instance, last, _ := l.lastRecord(); instance != "" {
		l.rosters.ended.Add(instance, last)
	}
	l.tellOfEnd()
	l.mu.Lock()
	l.stop()
	l.mu.Unlock()
	l.tasks.Wait()
	ctx, cancel := context.WithTimeout(ctx, leaveFor)
	defer cancel()
	backoff.Brief.Retry(ctx, func() bool {
		once, cancel := context.WithTimeout(context.WithoutCancel(ctx), l.rosters.config.Timing.Acknowledgement())
		defer cancel()
		return l.storeLastRecord(once) == nil
	})
}
