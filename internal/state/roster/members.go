package roster

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/state/lease"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	// missingLimit is how long calls wait for a member that is missing. One that has not been
	// revoked by then still renews its lease, and is out of reach only from here.
	missingLimit = 10 * time.Second
	// shownDeadFor is how long ago a dead member's record is shown to have run out. At over 200 s, workerd would
	// clear the record away itself, in the middle of a round of reading the records. A round ends by taking what
	// it has read for the truth, so one that waited for the store could undo a correction. See correct.go.
	shownDeadFor = time.Minute
	// maxGone bounds the hosts that are remembered to have no record.
	maxGone = 1000
)

// member is another host of the group. The lock of Roster guards it.
type member struct {
	record record
	// standing is that of its lease, once checked is set.
	standing lease.Standing
	checked  bool
	// givenUp is set once it has been missing for missingLimit.
	givenUp bool
	// leaving is set once it is known to be giving up its objects.
	leaving bool
	// shownAlive is set from when workerd has read its record, until workerd has been corrected. See correct.go.
	shownAlive, correcting bool
	// clearing is set while clearAway runs for it.
	clearing bool
	// changed is closed at the next change of the above, and onChange is then called.
	changed  chan struct{}
	onChange func()

	// known ends when it is forgotten, and reach when connections to it are to be cut.
	known, reach  context.Context
	endKnown, cut context.CancelFunc
}

func (m *member) changeLocked(edit func()) {
	edit()
	close(m.changed)
	m.changed = make(chan struct{})
	m.onChange()
}

// isMoving reports whether calls for its objects could fail now: it is about to lose them, or workerd has yet to learn that it has.
func (m *member) isMoving() bool {
	if m.record.expired() {
		return m.shownAlive
	}
	return m.leaving || m.standing == lease.Missing && !m.givenUp
}

// show returns a member's record for workerd.
func (l *Roster) show(other *member) record {
	l.mu.Lock()
	defer l.mu.Unlock()
	other.shownAlive = other.shownAlive || !other.record.expired()
	shown := other.record
	shown.Holder = nil
	if shown.expired() {
		shown.Expires = time.Now().Add(-shownDeadFor).UnixMilli()
	}
	return shown
}

// clearAway deletes a dead member's record, unless its alarms must still be found by that. Each of workerd's rounds tries again.
func (l *Roster) clearAway(instance string, dead *member) {
	hasAlarms, err := l.config.HasAlarms(l.life, instance)
	if err == nil && !hasAlarms && l.store.Delete(l.life, l.group.MemberKey(instance)) == nil {
		l.forget(instance)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	dead.clearing = false
}

// CheckMembers returns once the members that were there at the host's start are known, and which of them are missing.
// If the group was asleep just before, it does not wait for the meeting, which could find only a host that is as new.
func (l *Roster) CheckMembers(ctx context.Context, earlier Census) error {
	if earlier.isAsleep {
		for instance, r := range earlier.records {
			l.note(instance, r)
		}
		// workerd's own listing of the members makes the meeting happen.
		return nil
	}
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
// Since a host is in the store before it reads, of two that join at once at least one finds the other.
func (l *Roster) meet(ctx context.Context) error {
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
func (l *Roster) Refresh(ctx context.Context) error {
	_, err := l.refresh(ctx)
	return err
}

// refresh does nothing, and reports false, for a host that is not in the store.
func (l *Roster) refresh(ctx context.Context) (done bool, _ error) {
	l.mu.Lock()
	own := l.instance
	joined := l.joined
	_, isStored := l.written[l.group.MemberKey(own)]
	l.mu.Unlock()
	if !isStored {
		return false, nil
	}
	err := eachRecord(ctx, l.store, l.group, func(ctx context.Context, instance string) error {
		if instance == own {
			return nil
		}
		_, err := l.read(ctx, instance)
		return err
	})
	if err != nil {
		return false, err
	}

	// The store may have failed to record that a member left. So ask the member's node, which learns
	// of a host before the store does: a host that the node does not name has left.
	l.mu.Lock()
	asked := maps.Clone(l.members)
	l.mu.Unlock()
	greeting := news{Worker: l.group.Worker, Instance: own, Record: joined.encode(), Catalog: l.rosters.config.Catalog.Snapshot().Number}
	ctx, cancel := context.WithTimeout(ctx, l.rosters.config.Timing.Message)
	defer cancel()
	answers := l.rosters.tell(ctx, l.liveNodes(), greeting)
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
		if slices.ContainsFunc(answers, func(there present) bool { return slices.Contains(there.Leaving, instance) }) {
			other.changeLocked(func() { other.leaving = true })
		}
	}
	return true, nil
}

// learn returns a member, or store.ErrNotFound. It reads the store only for one that it does not
// know. Taking a member for alive is always safe, and one that is dead stays so.
func (l *Roster) learn(ctx context.Context, instance string) (*member, error) {
	l.mu.Lock()
	other := l.members[instance]
	gone := l.gone[instance]
	l.mu.Unlock()
	switch {
	case gone:
		return nil, store.ErrNotFound
	case other != nil:
		return other, nil
	}
	return l.read(ctx, instance)
}

func (l *Roster) read(ctx context.Context, instance string) (*member, error) {
	r, err := readRecord(ctx, l.store, l.group.MemberKey(instance))
	if errors.Is(err, store.ErrNotFound) {
		l.forget(instance)
	}
	if err != nil {
		return nil, err
	}
	if other := l.note(instance, r); other != nil {
		return other, nil
	}
	return nil, store.ErrNotFound
}

// note takes in a member's record. It returns nil for the host itself, and for one that is gone.
func (l *Roster) note(instance string, r record) *member {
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
	other.onChange = func() {
		l.config.Listener.OtherMoves(instance, other.isMoving())
		if other.record.expired() && other.shownAlive && !other.correcting && l.life.Err() == nil {
			other.correcting = true
			l.tasks.Go(func() { l.correct(instance, other) })
		}
	}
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

func (l *Roster) forget(instance string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if other := l.members[instance]; other != nil {
		other.changeLocked(func() { other.record.Expires = 0 })
		other.endKnown()
		delete(l.members, instance)
	}
	if len(l.gone) == maxGone {
		clear(l.gone)
	}
	l.gone[instance] = true
}

// follow keeps a member's standing up to date, until it is forgotten or its lease has ended.
func (l *Roster) follow(other *member, holder lease.Holder) {
	// giveUp fails the calls that wait for a member which stays missing.
	giveUp := func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if other.standing == lease.Missing && !other.record.expired() {
			other.changeLocked(func() { other.givenUp = true })
			other.cut()
			other.reach, other.cut = context.WithCancel(l.life)
		}
	}
	stopWaiting := func() bool { return false }
	for standing := range l.rosters.config.Leases.Watch(other.known, holder) {
		stopWaiting()
		l.mu.Lock()
		other.changeLocked(func() {
			other.standing = standing
			other.checked = true
			other.givenUp = false
			if standing == lease.Ended {
				other.record.Expires = 0
				other.cut()
			}
		})
		l.mu.Unlock()
		if standing == lease.Missing {
			stopWaiting = time.AfterFunc(missingLimit, giveUp).Stop
		}
	}
	stopWaiting()
}

// await waits until a member is dead, or until done, which runs under the lock, says so.
func (l *Roster) await(ctx context.Context, other *member, done func() bool) (waited bool) {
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

// leaderIn returns the host that a layout.LeaderFile names, if any.
func leaderIn(file []byte) string {
	var leader layout.Leader
	_ = json.Unmarshal(file, &leader)
	return leader.Node
}

// AwaitTakeover waits while the member that a layout.LeaderFile names is missing, and its objects cannot be taken
// over yet. workerd would fail the call that it has looked the leader up for. The Listener holds only the node's calls.
func (l *Roster) AwaitTakeover(ctx context.Context, leader []byte) (waited bool) {
	instance := leaderIn(leader)
	if instance == l.ID() || !layout.IsInstanceID(instance) {
		return false
	}
	other, err := l.learn(ctx, instance)
	if err != nil {
		return false
	}
	return l.await(ctx, other, func() bool { return other.checked && other.standing != lease.Missing || other.givenUp })
}

// RunsElsewhere reports whether a layout.LeaderFile names another member that lives.
func (l *Roster) RunsElsewhere(leader []byte) bool {
	instance := leaderIn(leader)
	l.mu.Lock()
	defer l.mu.Unlock()
	other := l.members[instance]
	return other != nil && !other.record.expired()
}

// Nodes names the nodes that have a live member. It returns none if all are on this node.
func (l *Roster) Nodes() []string {
	own := l.config.Lease.Node
	others := slices.DeleteFunc(l.liveNodes(), func(node string) bool { return node == own })
	if len(others) == 0 {
		return nil
	}
	return append(others, own)
}

// liveNodes names the nodes that have another live member.
func (l *Roster) liveNodes() (nodes []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, other := range l.members {
		if r := other.record; !r.expired() && !slices.Contains(nodes, r.Holder.Node) {
			nodes = append(nodes, r.Holder.Node)
		}
	}
	return nodes
}
