package launcher

import (
	"context"
	"log/slog"
	"time"

	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

// refillAfter lets the request that took a spare finish before its replacement competes for the CPU.
const refillAfter = 5 * time.Millisecond

// spares are processes that wait for a config, so that a cold start is only the Worker's own load.
type spares struct {
	engine *workerd.Engine
	// Stateful ones are kept only once one has been needed.
	kind    workerd.Kind
	waiting chan *workerd.Process
	taken   chan struct{}
}

func newSpares(e *workerd.Engine, count int, kind workerd.Kind) *spares {
	return &spares{
		engine:  e,
		kind:    kind,
		waiting: make(chan *workerd.Process, count),
		taken:   make(chan struct{}, 1),
	}
}

// take returns a spare, or a fresh process if there is none.
func (s *spares) take() (*workerd.Process, error) {
	for {
		select {
		case process := <-s.waiting:
			select {
			case <-process.Done():
			default:
				return process, nil
			}
		default:
			return s.engine.Spawn(s.kind)
		}
	}
}

func (s *spares) refill() {
	select {
	case s.taken <- struct{}{}:
	default:
	}
}

func (s *spares) keepFull(ctx context.Context, log *slog.Logger) {
	for wanted := s.kind == workerd.Stateless; ctx.Err() == nil; wanted = true {
		for wanted && len(s.waiting) < cap(s.waiting) {
			process, err := s.engine.Spawn(s.kind)
			if err != nil {
				log.Error("cannot start a spare process", "error", err)
				break
			}
			s.waiting <- process
		}
		select {
		case <-s.taken:
			time.Sleep(refillAfter)
		case <-ctx.Done():
		}
	}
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
