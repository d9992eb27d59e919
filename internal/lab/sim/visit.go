package sim

import (
	"strconv"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/dispatch/placement"
	"github.com/hearth-workers/hearth/internal/lab/traffic"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
)

// keyOf is the key by which nodes know the Worker at an index. It gives all Workers one account,
// and lets indexOf do without a map, which a sweep of every instance would feel.
func keyOf(worker int) catalog.WorkerKey { return catalog.KeyOf("", strconv.Itoa(worker)) }

func indexOf(key catalog.WorkerKey) int32 {
	index, _ := strconv.Atoi(key.Name())
	return int32(index)
}

func (s *simulation) workerOf(key catalog.WorkerKey) *traffic.Worker { return &s.Workers[indexOf(key)] }

// visit is a request on its way from node to node. It stands for count requests.
type visit struct {
	worker  int32
	count   float64
	entry   *node
	plan    placement.Plan[*node]
	request core.Request
	// mayCopy is set if it counts toward a copy at its entry node.
	mayCopy bool
	// causedWait is set if the start or the thaw that it waits for was made for it.
	causedWait bool
}

// arrive places a request as Dispatcher.Do does.
func (s *simulation) arrive(r traffic.Request) {
	count := float64(r.Count)
	s.figures.Requests += count
	s.requestsBy[r.Worker] += count
	if len(s.entries) == 0 {
		s.figures.Failed += count
		return
	}
	entry := s.entries[r.Entry%uint32(len(s.entries))]
	request := placement.Request[*node]{Policy: s.policy, Self: entry, Copies: entry.copies(r.Worker)}
	request.WarmHere = request.AsksWarmth() && entry.core.Has(s.refs[r.Worker])
	if request.AsksRanking() {
		request.Ranked = s.homes.ranked(r.Worker, request.Copies+placement.Reach)
		request.Draw = s.rng.Float64()
	}
	awayFromHome := len(request.Ranked) > 0 && request.Ranked[0] != entry
	mayCopy := entry.ownCopies != nil && awayFromHome && entry.weight > 0
	request.OwnCopy = mayCopy && entry.ownCopies.Keeps(r.Worker)

	// Nearly every visit is over before the next arrives, so the last one that was served is used again.
	v := s.spareVisit
	s.spareVisit = nil
	if v == nil {
		v = new(visit)
	}
	*v = visit{worker: r.Worker, count: count, entry: entry, plan: placement.Begin(request), mayCopy: mayCopy}
	v.request.Driver = v
	s.offer(v)
}

// offer puts a visit to the node that its plan names now.
func (s *simulation) offer(v *visit) {
	verdict := admission.Gone
	if v.plan.Node != v.entry {
		s.figures.HopWait += v.count * s.Hop.Seconds()
	}
	if v.plan.Node.up {
		verdict = v.plan.Node.admit(v)
	}
	if verdict != admission.Accept {
		s.refused(v, verdict)
	}
}

func (s *simulation) refused(v *visit, verdict admission.Verdict) {
	if v.plan.Node != v.entry {
		s.figures.Refusals += v.count
	}
	if v.plan.Refused(verdict) {
		s.offer(v)
		return
	}
	s.figures.Failed += v.count
	v.entry.noteCopiesNeeded(v.worker, v.plan.Needed())
}

func (s *simulation) served(v *visit, by *node) {
	if by != v.entry {
		s.figures.Forwards += v.count
	}
	v.entry.noteCopiesNeeded(v.worker, v.plan.Needed())
	s.spareVisit = v
}
