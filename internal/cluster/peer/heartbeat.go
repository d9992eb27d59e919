package peer

import (
	"context"
	"sync/atomic"
	"time"
)

// Gossip takes seconds to declare a node dead, as that cannot be undone. Heartbeats tell within
// about a second that a node has fallen silent, which only makes others pass it over.
const (
	// beatEvery is for a node that is in use. It is doubled for one in another data center.
	beatEvery = 250 * time.Millisecond
	// A node counts as in use for busyFor after it was last asked about. Others get a heartbeat every idleBeatEvery.
	busyFor       = 10 * time.Second
	idleBeatEvery = 5 * time.Second
	// These count periods of beatEvery with no answer, and not time, so that a node which was
	// itself paused blames nobody. A heartbeat that fails counts as lateAfter periods.
	lateAfter   = 2
	silentAfter = 4
	// beatTimeout is in periods too. The next heartbeat then gets a new connection.
	beatTimeout = 8
)

// Status is what a node says in answer to a heartbeat.
type Status struct {
	// Lease names the lease under which it runs hosts, if it has one.
	Lease string `json:"lease,omitempty"`
	// CutOff is set while it cannot use the store.
	CutOff bool `json:"cut_off,omitempty"`
}

// Health is what heartbeats have shown of a node. A change makes a new Health.
type Health struct {
	// Status is its last answer, and Asked when the heartbeat for that was sent.
	Status
	Asked time.Time
	// Late is set if an answer is overdue, and Silent if it has been for about a second.
	Late, Silent bool
	outdated     chan struct{}
}

// Outdated is closed when the node has a newer Health.
func (h *Health) Outdated() <-chan struct{} { return h.outdated }

var heartbeatMethod = Method[struct{}, Status]("heartbeat")

// heartbeats is a link's part in this.
type heartbeats struct {
	health atomic.Pointer[Health]
	used   atomic.Bool
	// wake ends a wait between idle heartbeats, and hurry any wait.
	wake, hurry chan struct{}
}

func (h *heartbeats) init() {
	h.health.Store(&Health{outdated: make(chan struct{})})
	h.wake = make(chan struct{}, 1)
	h.hurry = make(chan struct{}, 1)
}

func (h *heartbeats) publish(next Health) {
	next.outdated = make(chan struct{})
	close(h.health.Swap(&next).outdated)
}

func signal(to chan<- struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}

// Health returns the node's health, and keeps the heartbeats to it frequent for a while.
func (h *heartbeats) Health() *Health {
	if !h.used.Load() {
		h.used.Store(true)
		signal(h.wake)
	}
	return h.health.Load()
}

// LastHealth is Health for a caller that only looks, and may get one that is some seconds old.
func (h *heartbeats) LastHealth() *Health { return h.health.Load() }

// BeatNow sends the next heartbeat at once.
func (h *heartbeats) BeatNow() { signal(h.hurry) }

// SetStatus changes what this node answers to heartbeats.
func (c *Cluster) SetStatus(edit func(*Status)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	own := c.alive[c.id]
	next := *own.LastHealth()
	edit(&next.Status)
	own.publish(next)
}

func (c *Cluster) answerHeartbeat(context.Context, struct{}) (Status, error) {
	return c.View().Self.LastHealth().Status, nil
}

// keepBeating sends a node heartbeats until ctx ends.
func keepBeating(ctx context.Context, p *Peer, period time.Duration) {
	var lastUsed time.Time
	for missed := 0; ctx.Err() == nil; {
		missed = beat(ctx, p, period, missed)
		if p.used.Swap(false) {
			lastUsed = time.Now()
		}
		pause := period
		var wake chan struct{}
		switch {
		case missed > 0 && missed < silentAfter:
			// One failure may be only that of an old connection.
			continue
		case missed == 0 && time.Since(lastUsed) > busyFor:
			pause = idleBeatEvery
			wake = p.wake
		}
		select {
		case <-time.After(pause):
		case <-wake:
		case <-p.hurry:
		case <-ctx.Done():
		}
	}
}

// beat sends one heartbeat. It takes and returns the count of periods since the last answer.
func beat(ctx context.Context, p *Peer, period time.Duration, missed int) int {
	ctx, cancel := context.WithTimeout(ctx, beatTimeout*period)
	defer cancel()
	asked := time.Now()
	var status Status
	answered := make(chan error, 1)
	go func() {
		var err error
		status, err = heartbeatMethod.Call(ctx, p, struct{}{})
		answered <- err
	}()
	miss := func(periods int) {
		missed += periods
		next := *p.LastHealth()
		next.Late = missed >= lateAfter
		next.Silent = missed >= silentAfter
		p.publish(next)
	}
	for {
		select {
		case <-time.After(period):
			miss(1)
		case err := <-answered:
			if err != nil {
				miss(lateAfter)
				return missed
			}
			p.publish(Health{Status: status, Asked: asked})
			return 0
		}
	}
}
