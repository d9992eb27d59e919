package roomsim

import (
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/edge/room/tickets"
)

// This is a twentieth of the size of `hearth simulate room`.
func TestLeasesKeepTheirPromises(t *testing.T) {
	for _, crowd := range []Crowd{Steady, Skewed, Sudden} {
		run := func(policy tickets.Policy, method string) Result {
			r := Run(Setup{
				Settings: tickets.Settings{Policy: policy, Method: method, Total: 5000, PerMinute: 3000, Session: time.Minute},
				Crowd:    crowd, Visitors: 50_000, Datacenters: 15, Nodes: 3, Arrivals: 20 * time.Minute, Leave: 0.01, Seed: 1,
			})
			r.Samples = nil
			return r
		}
		leases := run(tickets.Leases, tickets.FIFO)
		counters := run(tickets.Counters, tickets.FIFO)
		if leases.Overtaken > 0 || counters.Overtaken == 0 || leases.FarCalls > counters.FarCalls/5 {
			t.Errorf("%s: leases %+v, counters %+v", crowd, leases, counters)
		}
		for _, r := range []Result{leases, run(tickets.Leases, tickets.Random)} {
			if r.MostActive > 5000 || r.MostPerMinute > 3000 || r.LeastFill < 0.99 {
				t.Errorf("%s: %+v", crowd, r)
			}
		}
	}
}
