package dispatch

import (
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
)

func TestWhichFailureIsARequestsLast(t *testing.T) {
	type try struct {
		failure     error
		blame       core.Blame
		quarantined bool
	}
	notSent := try{failure: relay.ErrNotSent}
	crash := try{failure: io.EOF}
	crashInQuarantine := try{failure: io.EOF, quarantined: true}
	cleared := try{failure: fault.OverCPU, blame: core.Cleared}
	guilty := try{failure: fault.OverCPU, blame: core.Guilty}
	suspect := try{failure: fault.OverCPU, blame: core.Suspect}
	inQuarantine := try{failure: fault.OverCPU, blame: core.Suspect, quarantined: true}
	for name, tries := range map[string][]try{
		"guilt is final":                         {guilty},
		"two crashes":                            {crash, crash},
		"a dead instance costs no chance":        {notSent, crash, notSent, crash},
		"dead instances alone":                   {notSent, notSent, notSent, notSent},
		"being cleared costs no chance":          {suspect, cleared, suspect},
		"suspects may meet in quarantine":        {suspect, inQuarantine, inQuarantine, inQuarantine},
		"a crash in quarantine finds no culprit": {suspect, crashInQuarantine},
	} {
		var past failures
		for i, each := range tries {
			if allowed := past.allowAnotherTry(each.failure, each.blame, each.quarantined); allowed != (i < len(tries)-1) {
				t.Errorf("%s: after try %d, another is allowed: %v", name, i+1, allowed)
			}
		}
	}
}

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

func TestATurnCanLastUntilItsResponseIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s suspects
		first := newTurn()
		s.await("app", first)
		close(first.running)
		released := false
		response := &relay.Response{OnClose: func() { released = true }}
		s.endOnClose("app", first, response)
		time.AfterFunc(time.Second, response.OnClose)
		began := time.Now()
		s.await("app", newTurn())
		if waited := time.Since(began); waited != time.Second || !released {
			t.Errorf("the next waited %v, and the loan was released: %v", waited, released)
		}
	})
}
