package launcher

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

// These let the request that took a spare finish before its replacement competes for the CPU.
const (
	refillAfter     = 5 * time.Millisecond
	refillHostAfter = 100 * time.Millisecond
)

// spare is a process that has got as far as it can before its Worker is known. That is a wait for its config,
// or for a host of KV or D1, whose code is the same for every account, a wait to join.
type spare struct {
	*workerd.Process
	// loaded is set for such a host.
	loaded workerd.Startup
}

// spares keeps some of one kind, so that a cold start is only what is the Worker's own.
type spares struct {
	make        func(context.Context) (spare, error)
	refillAfter time.Duration
	waiting     chan spare
	taken       chan struct{}
	// isKept is set once keepFull runs.
	isKept atomic.Bool
}

func newSpares(count int, refillAfter time.Duration, makeOne func(context.Context) (spare, error)) *spares {
	return &spares{make: makeOne, refillAfter: refillAfter, waiting: make(chan spare, count), taken: make(chan struct{}, 1)}
}

// take returns a spare, which it makes if none waits.
func (s *spares) take(ctx context.Context) (spare, error) {
	for {
		select {
		case process := <-s.waiting:
			select {
			case <-process.Done():
			default:
				return process, nil
			}
		default:
			return s.make(ctx)
		}
	}
}

// refill replaces the spares that have been taken. None are kept until it is first called.
func (l *Launcher) refill(s *spares) {
	select {
	case s.taken <- struct{}{}:
	default:
	}
	if !s.isKept.Swap(true) {
		l.tasks.Go(func() { s.keepFull(l.life, l.config.Log) })
	}
}

func (s *spares) keepFull(ctx context.Context, log *slog.Logger) {
	defer s.endAll()
	for {
		select {
		case <-s.taken:
			time.Sleep(s.refillAfter)
		case <-ctx.Done():
			return
		}
		for ctx.Err() == nil && len(s.waiting) < cap(s.waiting) {
			process, err := s.make(ctx)
			if err != nil && ctx.Err() == nil {
				log.Error("cannot start a spare process", "error", err)
			}
			if err != nil {
				break
			}
			s.waiting <- process
		}
	}
}

func (s *spares) endAll() {
	for {
		select {
		case process := <-s.waiting:
			process.Kill()
			<-process.Done()
		default:
			return
		}
	}
}
