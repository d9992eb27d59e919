// Package backlog keeps a host from opening more objects than it can hold.
//
// workerd opens an object as soon as anything calls it, and keeps it in memory for 10 s after. It
// also runs every alarm the moment that it is due. Both go by way of the store, where a Pacer can push back:
//
//	backlog.go   An object's first lookup waits in a queue until the host has room. Calls go before alarms.
//	adoption.go  The host is shown a dead member's alarms only as fast as it can run them.
//	schedule.go  The alarms that it will run are counted, so that a herd is seen coming.
//	failures.go  An alarm is not run again and again by an object that cannot commit.
package backlog

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	// A host needs about baseMemory with no object open, and objectMemory for each that is.
	baseMemory, objectMemory = 32 << 20, 512 << 10
	// leftoverMemory is about what workerd keeps of each object that it has closed, until the process ends.
	leftoverMemory = 8 << 10
	// maxOpen keeps the files of open objects well below a process's usual limit.
	maxOpen = 4096
	// openFor is how long an object stays open after it was last used.
	openFor = 11 * time.Second
	// waitLimit is below workerd's own, after which it would send the lookup again.
	waitLimit = 25 * time.Second
	// Alarms open this many objects at once, so their pace follows the machine's and the store's. All
	// that there is room for would fill the event loop for seconds, and calls would wait behind them.
	alarmsAtOnce = 48
	// openingLimit is how long an object counts among those, if it is not seen to be open before.
	openingLimit = 2 * time.Second
)

// ErrFull means that an object must not be opened now.
var ErrFull = errors.New("the host has too many objects waiting to be opened")

// ErrNoDisk means that the account's open objects take all that it may have of the node's disk.
var ErrNoDisk = errors.New("the account has no more disk for objects")

// Config is what a Pacer is made from.
type Config struct {
	Store store.Store
	Group layout.Group
	// Memory is the host's limit, and NearLimit reports whether it has used nearly all of that.
	Memory    int64
	NearLimit func() bool
	// KeepsOpen is set if the host closes no object. One that is out of use then leaves all its memory behind.
	KeepsOpen bool
	// MayWrite reports whether the account's quota and its share of the disk let objects commit.
	MayWrite func() bool
	// HasDisk reports whether the account may have further objects on the node's disk.
	HasDisk func() bool
	// PutOff is told of each alarm that is refused because of that, or of a failed commit.
	PutOff func(reason string)
}

// Pacer decides when one host may open objects and adopt alarms.
type Pacer struct {
	config Config
	// capacity is how many objects the host may open within openFor.
	capacity int

	mu sync.Mutex
	// open has the objects that have been looked up or written. Those that have closed are dropped by count.
	open      map[string]*object
	countedAt time.Time
	// closed has a hash of each object that has been dropped from open, until there are enough for their leftovers to matter.
	closed map[uint64]struct{}
	// queue has the lookups that wait for room, in the order in which they came. recheck lets them in as time passes.
	queue    []*lookup
	recheck  *time.Timer
	isLifted bool
	// ownAlarms is the part of alarms that was set here, and not adopted.
	alarms, ownAlarms schedule
	// dead has the folders of alarms that the host has listed, by the member whose they were.
	dead map[string]folder
	// failures has the objects whose last commit has failed.
	failures map[string]failure
}

// object is one that the host has open, or is opening.
type object struct {
	openedAt, usedAt time.Time
	// forAlarm and nearLimit say how it was opened. hasWritten shows that it has finished opening.
	forAlarm, nearLimit, hasWritten bool
}

// lookup waits for room for its object. Its answer is whether it may go on.
type lookup struct {
	name     string
	forAlarm bool
	answer   chan bool
	// opened is set if the object took up room for this lookup.
	opened *object
}

// New returns a Pacer for a host that is about to start.
func New(config Config) *Pacer {
	p := &Pacer{
		config:    config,
		capacity:  int(min(max((config.Memory-baseMemory)/objectMemory, 64), maxOpen)),
		open:      map[string]*object{},
		closed:    map[uint64]struct{}{},
		alarms:    newSchedule(),
		ownAlarms: newSchedule(),
		dead:      map[string]folder{},
		failures:  map[string]failure{},
	}
	p.recheck = time.AfterFunc(openFor, func() { p.change(func() {}) })
	p.recheck.Stop()
	return p
}

// alarmShare is how much of a host's capacity alarms may take. The rest is kept for calls.
func alarmShare(capacity int) int { return capacity * 3 / 4 }

// Lift is for a host that is handing over. Calls must finish before it can, so from now on they
// wait for no room. Alarms that find none, and those of dead members, are left to its successor.
func (p *Pacer) Lift() { p.change(func() { p.isLifted = true }) }

// IsFillingWithLeftovers reports whether the host is near its memory limit, and closed objects take
// enough of that for a new host to be better off. A host that is only full of open objects would fill again.
func (p *Pacer) IsFillingWithLeftovers() bool {
	nearLimit := p.config.NearLimit()
	p.mu.Lock()
	defer p.mu.Unlock()
	return nearLimit && p.hasManyLeftoversLocked()
}

// hasManyLeftoversLocked is true only of more objects than would fit in memory, so most of them have really closed.
// Where none closes, it is true of objects that would take a good part of it.
func (p *Pacer) hasManyLeftoversLocked() bool {
	each := int64(leftoverMemory)
	if p.config.KeepsOpen {
		each = objectMemory
	}
	return int64(len(p.closed))*each >= p.config.Memory/16
}

// AwaitRoom is for a lookup of an object's leader. It counts the object as open, unless giveBack is called.
func (p *Pacer) AwaitRoom(ctx context.Context, name string) (giveBack func(), _ error) {
	if err := p.checkAlarm(name); err != nil {
		return nil, err
	}
	p.mu.Lock()
	wasOpen := p.useLocked(name) != nil
	p.mu.Unlock()
	if wasOpen {
		return func() {}, nil
	}
	if !p.config.HasDisk() {
		return nil, ErrNoDisk
	}
	l := &lookup{name: name, answer: make(chan bool, 1)}
	p.change(func() {
		l.forAlarm = p.alarms.isDue(name, time.Now())
		p.queue = append(p.queue, l)
	})
	giveBack = func() {
		p.change(func() {
			p.queue = slices.DeleteFunc(p.queue, func(other *lookup) bool { return other == l })
			if l.opened != nil && p.open[name] == l.opened {
				delete(p.open, name)
			}
		})
	}
	select {
	case mayGoOn := <-l.answer:
		if mayGoOn {
			return giveBack, nil
		}
	case <-time.After(waitLimit):
	case <-ctx.Done():
	}
	giveBack()
	return nil, ErrFull
}

// Wrote says that an object has written to its log, or has failed to. It may have stayed open with no lookup for
// long, and the lookup that confirms this write must not wait.
func (p *Pacer) Wrote(name string, succeeded bool) {
	p.mu.Lock()
	p.noteCommitLocked(name, succeeded)
	o := p.useLocked(name)
	if o == nil {
		o = &object{openedAt: time.Now(), usedAt: time.Now()}
		p.open[name] = o
	}
	needsCount := o.forAlarm && !o.hasWritten || time.Since(p.countedAt) > openFor
	o.hasWritten = true
	p.mu.Unlock()
	if needsCount {
		p.change(func() {})
	}
}

// useLocked returns an object if it is open, and counts it as used now.
func (p *Pacer) useLocked(name string) *object {
	o := p.open[name]
	if o == nil || time.Since(o.usedAt) >= openFor {
		return nil
	}
	o.usedAt = time.Now()
	return o
}

// usage is what the open objects take of the host's room.
type usage struct {
	// recent counts those that were opened within openFor, and forAlarms those of them that an alarm opened.
	recent, forAlarms int
	// opening counts those that an alarm is still opening.
	opening int
	// Whether those that stay open for longer still fit is seen from the host's memory.
	// nearLimit counts those that were opened when they hardly did.
	nearLimit int
	// fallsIn is how soon one of the counts may fall.
	fallsIn time.Duration
}

func (u *usage) add(o *object, now time.Time) {
	count := func(counter *int, applies bool, left time.Duration) {
		if applies && left > 0 {
			*counter++
			u.fallsIn = min(u.fallsIn, left)
		}
	}
	age := now.Sub(o.openedAt)
	count(&u.recent, true, openFor-age)
	count(&u.forAlarms, o.forAlarm, openFor-age)
	count(&u.opening, o.forAlarm && !o.hasWritten, openingLimit-age)
	count(&u.nearLimit, o.nearLimit, openFor-now.Sub(o.usedAt))
}

func (p *Pacer) countLocked(now time.Time) usage {
	u := usage{fallsIn: openFor}
	p.countedAt = now
	for name, o := range p.open {
		if now.Sub(o.usedAt) >= openFor {
			delete(p.open, name)
			if !p.hasManyLeftoversLocked() {
				p.closed[xxh3.HashString(name)] = struct{}{}
			}
		} else {
			u.add(o, now)
		}
	}
	return u
}

// change makes a change under the lock, and then answers the lookups that need wait no longer.
func (p *Pacer) change(edit func()) {
	nearLimit := p.config.NearLimit()
	p.mu.Lock()
	defer p.mu.Unlock()
	edit()
	now := time.Now()
	u := p.countLocked(now)
	waiting := 0
	for _, forAlarms := range []bool{false, true} {
		// workerd tries a refused alarm again later, so half of the queue is kept for calls.
		maxWaiting := map[bool]int{false: 2 * p.capacity, true: p.capacity}[forAlarms]
		p.queue = slices.DeleteFunc(p.queue, func(l *lookup) (isAnswered bool) {
			hasRoom := u.recent < p.capacity && (!nearLimit || u.nearLimit < p.capacity/4)
			if l.forAlarm {
				hasRoom = hasRoom && u.forAlarms < alarmShare(p.capacity) && u.opening < alarmsAtOnce
			}
			switch {
			case l.forAlarm != forAlarms:
				return false
			case p.open[l.name] != nil:
				l.answer <- true
			case hasRoom || p.isLifted && !l.forAlarm:
				l.opened = &object{openedAt: now, usedAt: now, forAlarm: l.forAlarm, nearLimit: nearLimit}
				p.open[l.name] = l.opened
				u.add(l.opened, now)
				l.answer <- true
			case p.isLifted || waiting >= maxWaiting:
				l.answer <- false
			default:
				waiting++
				return false
			}
			return true
		})
	}
	if len(p.queue) > 0 {
		p.recheck.Reset(u.fallsIn)
	}
}
