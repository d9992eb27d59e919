package dispatch

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestASuspectWaitsOutTheStartOfTheOneBefore(t *testing.T) {
	for _, before := range []struct{ starts, runs, want time.Duration }{
		{starts: 3 * time.Second, runs: time.Second, want: 4 * time.Second},
		{starts: 3 * time.Second, runs: time.Minute, want: 3*time.Second + turnLimit},
		{starts: time.Minute, runs: time.Second, want: allTurnsLimit},
	} {
		synctest.Test(t, func(t *testing.T) {
			var s suspects
			first := newTurn()
			s.await("app", first)
			time.AfterFunc(before.starts, func() { close(first.running) })
			time.AfterFunc(before.starts+before.runs, func() { s.end("app", first) })
			began := time.Now()
			s.await("app", newTurn())
			if waited := time.Since(began); waited != before.want {
				t.Errorf("behind %+v it waited %v", before, waited)
			}
		})
	}
}
