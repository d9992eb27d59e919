package roster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/state/lease"
	"github.com/hearth-workers/hearth/internal/store"
)

// When an object's instance is dead and its record has not run out, workerd fails a fetch for the
// object at once, and an RPC after looking up its leader for under a second. To make calls wait instead:
//
//  1. Each member's lease is watched.
//  2. While one is missing, OnLoss is called, which makes stubs send a probe before each call.
//  3. A probe is an RPC, so workerd looks up the object's leader. awaitTakeover delays the
//     answer until the lease has been revoked, and the object can start elsewhere.

const (
	// missingLimit is how long calls wait for a member that is missing. One that has not been
	// revoked by then still renews its lease, and is out of reach only from here.
	missingLimit = 10 * time.Second
	lossEvery    = time.Second
	// cutAfter is longer than a member that has left takes to stop.
	cutAfter = 10 * time.Second
	// maxGone bounds the instances that are remembered to have no record.
	maxGone = 1000
)

// member is another instance of the group. The lock of leasedRecords guards it.
type member struct {
	record record
	// standing is that of its lease, once checked is set.
	standing lease.Standing
	checked  bool
	// givenUp is set once it has been missing for missingLimit.
	givenUp bool
	// changed is closed at the next change of the above.
	changed chan struct{}

	// known ends when it is forgotten, and reach when connections to it are to be cut.
	known, reach  context.Context
	endKnown, cut context.CancelFunc
}

func (m *member) changeLocked(edit func()) {
	edit()
	close(m.changed)
	m.changed = make(chan struct{})
}

// CheckMembers returns once the members that were there at the instance's start are known, and which of them are missing.
func (l *leasedRecords) CheckMembers(ctx context.Context) error {
	err := l.meet(ctx)
	l.mu.Lock()
	members := slices.Collect(maps.Values(l.members))
	l.mu.Unlock()
	for _, other := range members {
		l.await(ctx, other, func() bool { return other.checked })
	}
	return err
}

// meet reads the members and tells them of this one, once it has joined and unless that is done.
// Since an instance is in the store before it reads, of two that join at once at least one finds the other.
func (l *leasedRecords) meet(ctx context.Context) error {
	select {
	case l.meeting <- struct{}{}:
		defer func() { <-l.meeting }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if l.met {
		return nil
	}
	met, err := l.refresh(ctx)
	l.met = met
	return err
}

// Refresh reads from the store again who the members are.
func (l *leasedRecords) Refresh(ctx context.Context) error {
	_, err := l.refresh(ctx)
	return err
}

// refresh does nothing, and reports false, for an instance that is not in the store.
func (l *leasedRecords) refresh(ctx context.Context) (done bool, _ error) {
	l.mu.Lock()
	own := l.instance
	joined := l.joined
	_, isStored := l.written[l.group.MemberKey(own)]
	l.mu.Unlock()
	if !isStored {
		return false, nil
	}
	err := eachRecord(ctx, l.monitor.store, l.group, func(ctx context.Context, instance string) error {
		if instance == own {
			return nil
		}
		_, err := l.read(ctx, instance)
		return err
	})
	if err != nil {
		return false, err
	}

	// The store may have failed to record that a member left. Its own node knows, and had it before the store did.
	l.mu.Lock()
	asked := maps.Clone(l.members)
	l.mu.Unlock()
	answers := l.rosters.tell(l.liveNodes(), news{Worker: l.group.Worker, Instance: own, Record: joined.encode()})
	l.mu.Lock()
	defer l.mu.Unlock()
	for instance, other := range asked {
		isGone := func(there present) bool {
			holder := other.record.Holder
			return holder != nil && holder.Lease == there.Lease && !slices.Contains(there.Instances, instance)
		}
		if slices.ContainsFunc(answers, isGone) {
			other.changeLocked(func() { other.record.Expires = 0 })
		}
	}
	return true, nil
}

// learn returns a member, or store.ErrNotFound. It reads the store only for one that it does not
// know. Taking a member for alive is always safe, and one that is dead stays so.
func (l *leasedRecords) learn(ctx context.Context, instance string) (*member, error) {
	l.mu.Lock()
	other := l.members[instance]
	gone := l.gone[instance]
	l.mu.Unlock()
	switch {
	case gone || l.config.Lease == nil:
		return nil, store.ErrNotFound
	case other != nil:
		return other, nil
	}
	return l.read(ctx, instance)
}

func (l *leasedRecords) read(ctx context.Context, instance string) (*member, error) {
	key := l.group.MemberKey(instance)
	value, _, err := l.monitor.store.Get(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		l.forget(instance)
	}
	if err != nil {
		return nil, err
	}
	r, ok := parseRecord(value)
	if !ok {
		return nil, fmt.Errorf("%s: %w", key, errDamaged)
	}
	// A record with no holder is from store format 1, whose nodes have all stopped.
	if r.Holder == nil {
		r.Expires = 0
	}
	if other := l.note(instance, r); other != nil {
		return other, nil
	}
	return nil, store.ErrNotFound
}

// note takes in a member's record. It returns nil for the instance itself, and for one that is gone.
func (l *leasedRecords) note(instance string, r record) *member {
	l.mu.Lock()
	defer l.mu.Unlock()
	if instance == l.instance || l.gone[instance] {
		return nil
	}
	if other := l.members[instance]; other != nil {
		if other.record.Expires != 0 {
			other.changeLocked(func() { other.record = r })
		}
		return other
	}
	other := &member{record: r, checked: true, changed: make(chan struct{})}
	other.known, other.endKnown = context.WithCancel(l.life)
	other.reach, other.cut = context.WithCancel(l.life)
	l.members[instance] = other
	if !r.expired() && l.life.Err() == nil {
		other.checked = false
		l.config.OnMember(other.known, r.Address)
		l.tasks.Go(func() { l.follow(other, *r.Holder) })
	}
	return other
}

func (l *leasedRecords) forget(instance string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if other := l.members[instance]; other != nil {
		other.changeLocked(func() { other.record.Expires = 0 })
		other.endKnown()
		// Its process may still be finishing calls.
		time.AfterFunc(cutAfter, other.cut)
		delete(l.members, instance)
	}
	if len(l.gone) == maxGone {
		clear(l.gone)
	}
	l.gone[instance] = true
}

// follow keeps a member's standing up to date, until it is forgotten or its lease has ended.
func (l *leasedRecords) follow(other *member, holder lease.Holder) {
	stopMourning := func() {}
	defer func() { stopMourning() }()
	for standing := range l.rosters.config.Leases.Watch(other.known, holder) {
		stopMourning()
		if standing != lease.Held && l.lives(other) {
			l.config.OnLoss()
		}
		l.mu.Lock()
		other.changeLocked(func() {
			other.standing = standing
			other.checked = true
			other.givenUp = false
		})
		if standing == lease.Ended {
			other.record.Expires = 0
			other.cut()
		}
		l.mu.Unlock()
		if standing == lease.Missing {
			ctx, cancel := context.WithCancel(other.known)
			stopMourning = cancel
			l.tasks.Go(func() { l.whileMissing(ctx, other) })
		}
	}
}

// whileMissing keeps probes on, and in the end fails the calls that wait for the member.
func (l *leasedRecords) whileMissing(ctx context.Context, other *member) {
	for waited := time.Duration(0); l.lives(other); waited += lossEvery {
		if waited == missingLimit {
			l.mu.Lock()
			if ctx.Err() == nil {
				other.changeLocked(func() { other.givenUp = true })
				other.cut()
				other.reach, other.cut = context.WithCancel(l.life)
			}
			l.mu.Unlock()
		}
		select {
		case <-time.After(lossEvery):
			l.config.OnLoss()
		case <-ctx.Done():
			return
		}
	}
}

func (l *leasedRecords) lives(other *member) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !other.record.expired()
}

// await waits until a member is dead, or until done, which runs under the lock, says so.
func (l *leasedRecords) await(ctx context.Context, other *member, done func() bool) (waited bool) {
	for ; ; waited = true {
		l.mu.Lock()
		over := other.record.expired() || done()
		changed := other.changed
		l.mu.Unlock()
		if over {
			return waited
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return waited
		}
	}
}

// awaitTakeover waits while an instance is taken for dead, but its objects cannot be taken over yet.
func (l *leasedRecords) awaitTakeover(ctx context.Context, instance string) (waited bool) {
	if instance == l.ownID() || !layout.IsInstanceID(instance) {
		return false
	}
	other, err := l.learn(ctx, instance)
	if err != nil {
		return false
	}
	return l.await(ctx, other, func() bool { return other.checked && other.standing != lease.Missing || other.givenUp })
}

func (l *leasedRecords) isLiveMember(instance string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	other := l.members[instance]
	return other != nil && !other.record.expired()
}

// Alone reports whether the instance knows of no other that lives.
func (l *leasedRecords) Alone() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, other := range l.members {
		if !other.record.expired() {
			return false
		}
	}
	return true
}

// liveNodes names the nodes that have a live member.
func (l *leasedRecords) liveNodes() (nodes []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, other := range l.members {
		if r := other.record; !r.expired() && !slices.Contains(nodes, r.Holder.Node) {
			nodes = append(nodes, r.Holder.Node)
		}
	}
	return nodes
}
