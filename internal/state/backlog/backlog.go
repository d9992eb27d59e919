// Package backlog keeps a stateful instance from opening more objects than it can hold.
//
// workerd opens an object as soon as anything calls it, and keeps it in memory for 10 s after. It
// also runs every alarm the moment that it is due. Both go by way of the store, so a Pacer, which
// stands between an instance and the store, can push back:
//
//	backlog.go   An object's first lookup waits until the instance has room. Calls go before alarms.
//	adoption.go  The instance is shown a dead member's alarms only as fast as it can run them.
//	schedule.go  The alarms that it will run are counted, so that a herd is seen coming.
package backlog

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	// objectMemory is about what an instance needs for each object that is open.
	objectMemory = 512 << 10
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
var ErrFull = errors.New("the instance has too many objects waiting to be opened")

// Config is what a Pacer is made from.
type Config struct {
	// Store is the instance's view of it.
	Store store.Store
	Group layout.Group
	// Memory is the instance's limit, and NearLimit reports whether it has used nearly all of that.
	Memory    int64
	NearLimit func() bool
	// RunsElsewhere reports whether an object's layout.LeaderFile names another member that lives.
	RunsElsewhere func(leader []byte) bool
}

// Pacer is the store as one instance's S3 gateway sees it. It implements store.Store.
type Pacer struct {
	config Config
	// capacity is how many objects the instance may open within openFor.
	capacity int
	// An object has a place in all for openFor after it is opened, and in forAlarms too if an alarm opened
	// it. Whether those that stay open for longer still fit is seen from the instance's memory: one
	// that is opened near the limit has a place in nearLimit until it closes.
	all, forAlarms, nearLimit *semaphore.Weighted
	// opening has a place for each object that an alarm is opening.
	opening *semaphore.Weighted

	// pacing ends with Lift.
	pacing context.Context
	lift   context.CancelFunc

	mu sync.Mutex
	// open has the objects that have been looked up or written within openFor, each with the timer that closes it.
	open map[string]*time.Timer
	// inOpening has the objects with a place in opening, each with the timer that takes it back.
	inOpening map[string]*time.Timer
	// opened counts those that were opened within openFor, and waiting the lookups that wait for room.
	opened, waiting int
	// ownAlarms is the part of alarms that was set here, and not adopted.
	alarms, ownAlarms schedule
	// dead has the folders of alarms that the instance has listed, by the member whose they were.
	dead map[string]folder
}

// New returns a Pacer for an instance that is about to start.
func New(config Config) *Pacer {
	capacity := min(max(config.Memory/objectMemory, 64), maxOpen)
	p := &Pacer{
		config:    config,
		capacity:  int(capacity),
		all:       semaphore.NewWeighted(capacity),
		forAlarms: semaphore.NewWeighted(int64(alarmShare(int(capacity)))),
		nearLimit: semaphore.NewWeighted(capacity / 4),
		opening:   semaphore.NewWeighted(alarmsAtOnce),
		inOpening: map[string]*time.Timer{},
		open:      map[string]*time.Timer{},
		alarms:    newSchedule(),
		ownAlarms: newSchedule(),
		dead:      map[string]folder{},
	}
	p.pacing, p.lift = context.WithCancel(context.Background())
	return p
}

// alarmShare is how much of an instance's capacity alarms may take. The rest is kept for calls.
func alarmShare(capacity int) int { return capacity * 3 / 4 }

// Lift is for an instance that is handing over. Calls must finish before it can, so from now on they
// wait for no room. Alarms that find none, and those of dead members, are left to its successor.
func (p *Pacer) Lift() { p.lift() }

// Get implements store.Store.
func (p *Pacer) Get(ctx context.Context, key string) ([]byte, string, error) {
	if !p.config.Group.IsLeader(key) {
		return p.config.Store.Get(ctx, key)
	}
	object, _ := p.config.Group.ObjectOf(key)
	if p.keepOpen(object) {
		return p.config.Store.Get(ctx, key)
	}
	places, err := p.awaitRoom(ctx, object)
	if err != nil {
		return nil, "", err
	}
	value, tag, err := p.config.Store.Get(ctx, key)
	if errors.Is(err, store.ErrNotFound) || err == nil && !p.config.RunsElsewhere(value) {
		p.markOpen(object, places)
	} else {
		release(places)
	}
	return value, tag, err
}

// Write implements store.Store.
func (p *Pacer) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
	tag, err := p.config.Store.Write(ctx, key, value, only)
	object, isObject := p.config.Group.ObjectOf(key)
	if isObject && !p.config.Group.IsLeader(key) {
		// An object writes nothing but its leader until it is open.
		p.endOpening(object)
	}
	if isObject && !p.keepOpen(object) {
		// It has stayed open without the store. The lookup that confirms this write must not wait.
		var places []*semaphore.Weighted
		if p.all.TryAcquire(1) {
			places = append(places, p.all)
		}
		p.markOpen(object, places)
	} else if err == nil && !isObject {
		p.noteAlarm(key, (*schedule).set)
	}
	return tag, err
}

// keepOpen reports whether an object is open, and if so counts it as used now.
func (p *Pacer) keepOpen(object string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.keepOpenLocked(object)
}

func (p *Pacer) keepOpenLocked(object string) bool {
	closing := p.open[object]
	if closing == nil || !closing.Stop() {
		return false
	}
	closing.Reset(openFor)
	return true
}

func (p *Pacer) markOpen(object string, places []*semaphore.Weighted) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.keepOpenLocked(object) {
		release(places) // Another lookup has opened it meanwhile.
		return
	}
	if last := len(places) - 1; last >= 0 && places[last] == p.opening {
		places = places[:last]
		p.inOpening[object] = time.AfterFunc(openingLimit, func() { p.endOpening(object) })
	}
	var lasting []*semaphore.Weighted
	if len(places) > 0 && places[0] == p.nearLimit {
		lasting = places[:1]
	}
	p.opened++
	time.AfterFunc(openFor, func() {
		release(places[len(lasting):])
		p.mu.Lock()
		defer p.mu.Unlock()
		p.opened--
	})
	var closing *time.Timer
	closing = time.AfterFunc(openFor, func() {
		release(lasting)
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.open[object] == closing {
			delete(p.open, object)
		}
	})
	p.open[object] = closing
}

func (p *Pacer) endOpening(object string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if timer := p.inOpening[object]; timer != nil {
		timer.Stop()
		delete(p.inOpening, object)
		p.opening.Release(1)
	}
}

// awaitRoom returns the places that an object needs in order to be opened. One in nearLimit comes
// first, and one in opening last.
func (p *Pacer) awaitRoom(ctx context.Context, object string) ([]*semaphore.Weighted, error) {
	var needed []*semaphore.Weighted
	if p.config.NearLimit() {
		needed = append(needed, p.nearLimit)
	}
	maxWaiting := 2 * p.capacity
	p.mu.Lock()
	isAlarm := p.alarms.isDue(object, time.Now())
	if isAlarm {
		// workerd tries a refused alarm again later, so the rest of the queue is kept for calls.
		needed = append(needed, p.forAlarms)
		maxWaiting = p.capacity
	}
	p.waiting++
	isFull := p.waiting > maxWaiting
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.waiting--
	}()

	ctx, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	defer context.AfterFunc(p.pacing, cancel)()
	needed = append(needed, p.all)
	if isAlarm {
		needed = append(needed, p.opening)
	}
	for i, places := range needed {
		if places.TryAcquire(1) || !isFull && places.Acquire(ctx, 1) == nil {
			continue
		}
		release(needed[:i])
		if p.pacing.Err() != nil && !isAlarm {
			return nil, nil
		}
		return nil, ErrFull
	}
	return needed, nil
}

func release(places []*semaphore.Weighted) {
	for _, place := range places {
		place.Release(1)
	}
}
