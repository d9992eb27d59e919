package invocation

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAColdCallCountsForOneRequestThatWasRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls ColdCalls
		came := time.Now()
		time.Sleep(time.Second)
		began := time.Now()
		time.Sleep(time.Second)
		calls.Add(began, false)
		extend := calls.Add(began.Add(time.Second/2), true)
		time.Sleep(time.Second)
		extend()
		for i, take := range []struct {
			since time.Time
			want  Waits
		}{{time.Now(), Waits{}}, {came, Waits{Code: time.Second, Data: time.Second}}, {came, Waits{}}} {
			if got := calls.Take(take.since); got != take.want {
				t.Errorf("request %d waited %v", i, got)
			}
		}
	})
}
