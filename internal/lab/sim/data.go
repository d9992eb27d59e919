package sim

import (
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
)

// A Worker with data has a class, and each of its requests calls one object. Its host is at its home, however busy.

// Round trips to the store, one after another, as TestAWakeTakesFewRoundTripsAndCountsAsCold counts them. Reopening is for an object that has only closed.
const (
	joinTrips   = 2
	openTrips   = 3
	reopenTrips = 1
)

// objectCall is a visit's call to its Worker's object.
type objectCall struct {
	request core.Request
	count   float64
	// hasWaited is set if the visit is counted already among those that waited.
	hasWaited bool
}

// hostNode is where a call from an instance on a node goes.
func (s *simulation) hostNode(worker int32, from *node) *node {
	if s.policy == policy.Local {
		return from
	}
	return s.homes.home(worker, from)
}

// prewarmHost wakes a Worker's host beside its instance, as Dispatcher.PrewarmCallees does.
func (n *node) prewarmHost(in *core.Instance) {
	s := n.sim
	if worker := indexOf(in.Ref().Worker); s.Workers[worker].HasData && !in.IsHost() {
		s.at(s.now, func() {
			if to := s.hostNode(worker, n); to.up {
				to.core.Prewarm(s.now, s.refs[worker].Hosts())
				to.perform()
			}
		})
	}
}

// callObject goes on with a visit that runs on a node.
func (s *simulation) callObject(v *visit, from *node) {
	call := &objectCall{count: v.count, hasWaited: v.request.StartWait() > 0}
	call.request.Driver = call
	worker := v.worker
	// The core of that node may be in the middle of another event.
	s.at(s.now, func() {
		to := s.hostNode(worker, from)
		if to != from {
			s.figures.HopWait += call.count * s.Hop.Seconds()
		}
		// Its instance has counted the request toward the Worker's popularity.
		arrival := core.Arrival{Ref: s.refs[worker].Hosts(), Offer: admission.Insist, Object: 1, Patient: true}
		switch {
		case !to.up || !to.core.Admit(s.now, arrival, &call.request).Accepted():
			s.figures.Failed += call.count
		case !call.request.Waiting():
			to.answer(call)
		}
		to.perform()
	})
}

// answer ends a call whose wait for its host is over.
func (n *node) answer(call *objectCall) {
	s := n.sim
	r := &call.request
	wait := r.StartWait()
	switch {
	case r.Outcome() != core.Proceed:
		s.figures.Failed += call.count
	case r.Warmth() == core.Cold && r.Instance().Admitted() == uint64(r.Instance().InFlight()):
		wait += openTrips * s.StoreTrip
	case r.Warmth() == core.Cold:
		wait += reopenTrips * s.StoreTrip
	}
	// Of the requests that a sample stands for, only the first would find the object closed.
	if wait > 0 && !call.hasWaited {
		s.figures.Waited++
	}
	s.figures.Wait += wait.Seconds()
	n.core.Answered(r)
	n.core.Release(s.now, r, core.Tally{})
}

// HasClasses implements core.Cluster.
func (n *node) HasClasses(ref catalog.Ref) bool { return n.sim.workerOf(ref.Worker).HasData }

// join returns how long a host takes to, and tells the core what its successor would spend. An instance takes no time.
func (n *node) join(in *core.Instance) time.Duration {
	if !in.IsHost() {
		return 0
	}
	n.core.SetWakeCost(in, (joinTrips+openTrips)*n.sim.StoreTrip)
	return joinTrips * n.sim.StoreTrip
}
