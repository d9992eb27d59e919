package cron

import (
	"context"
	"slices"
	"sync"
)

// turns lets only a few ticks at once wait for an instance. Most triggers are due at the same moments,
// and thousands of starts that wait for memory would only push each other out.
//
// Ticks whose Worker is running or frozen here go first. A cold start may cost such a Worker its place.
type turns struct {
	mu   sync.Mutex
	free int
	// waiting has the ticks of Workers that are resident, and those of the others.
	waiting map[bool][]chan struct{}
}

func newTurns(atOnce int) *turns { return &turns{free: atOnce, waiting: map[bool][]chan struct{}{}} }

// await returns when it is a tick's turn, or ctx has ended. done may be called more than once.
func (t *turns) await(ctx context.Context, isResident bool) (done func()) {
	turn := make(chan struct{})
	t.mu.Lock()
	t.waiting[isResident] = append(t.waiting[isResident], turn)
	t.giveLocked()
	t.mu.Unlock()
	select {
	case <-turn:
	case <-ctx.Done():
	}
	return sync.OnceFunc(func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		select {
		case <-turn:
			t.free++
			t.giveLocked()
		default:
			t.waiting[isResident] = slices.DeleteFunc(t.waiting[isResident], func(other chan struct{}) bool { return other == turn })
		}
	})
}

func (t *turns) giveLocked() {
	for _, isResident := range []bool{true, false} {
		for ; t.free > 0 && len(t.waiting[isResident]) > 0; t.free-- {
			close(t.waiting[isResident][0])
			t.waiting[isResident] = t.waiting[isResident][1:]
		}
	}
}
