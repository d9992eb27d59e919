// Package placement decides which nodes an entry node offers a request to, and
// in what order. It uses only what the entry node knows: the ring's ranking,
// what it has warm, and the refusals that it has had.
//
// Under the policy "adaptive", an entry node that keeps its own copy of the Worker offers that a
// Spill. Otherwise, or if it is refused, the first offer is an Ask to the home. If the Worker has several
// copies, it goes to one of them at random, and is a Spill unless that is the home. A refusal
// then leads on:
//
//	refusal     next offer
//	Full, Gone  the next node, with an Ask: it takes the home's place, and may start cold
//	Busy        the next node, with a Spill: from now on the request waits for no start
//	Starting    Insist at the first node that was busy, while the new copy starts
//	none left   Insist at the first node that was busy, or else at the entry node
//
// An Insist that is refused as Busy ends the plan. One that is refused otherwise is tried once more, at the entry node.
package placement

import (
	"slices"

	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
)

// Reach is how many nodes past a Worker's copies one request may try.
const Reach = 3

// Request is what the entry node knows. N identifies a node.
type Request[N comparable] struct {
	Policy policy.Name
	Self   N
	// WarmHere is set if the entry node has an instance, ready or starting.
	WarmHere bool
	// OwnCopy is set if the entry node keeps its own copy. See OwnCopies.
	OwnCopy bool
	// Copies is from the Worker's Spread.
	Copies int
	// Ranked is the first Copies+Reach live nodes in the Worker's ranking.
	Ranked []N
	// Draw is random, from 0 up to 1.
	Draw float64
}

// AsksWarmth reports whether the plan depends on WarmHere, given Policy and Copies.
func (r Request[N]) AsksWarmth() bool { return r.Policy == policy.Home || r.Copies > 1 }

// AsksRanking reports whether the plan depends on Ranked, given those and WarmHere.
func (r Request[N]) AsksRanking() bool {
	return r.Policy == policy.Adaptive || r.Policy == policy.Home && !r.WarmHere
}

// Plan is one request's way from node to node.
type Plan[N comparable] struct {
	// Node is who to make the Offer to now.
	Node  N
	Offer admission.Offer

	req      Request[N]
	at       int  // Node's rank
	second   int  // the rank of another copy to try, or -1
	frontier int  // the next rank that is not known to have a copy
	busy     int  // the rank of the first node that was busy, or -1
	asked    bool // whether the home has had its Ask
	needed   int  // the most copies that a Busy refusal has called for
}

// Begin returns the plan at its first offer.
func Begin[N comparable](req Request[N]) Plan[N] {
	copies := min(req.Copies, len(req.Ranked))
	p := Plan[N]{req: req, second: -1, busy: -1, frontier: 1}
	switch {
	case req.OwnCopy:
		p.Node = req.Self
		p.Offer = admission.Spill
	case !req.AsksRanking() || copies == 0:
		p.insist(req.Self)
	case req.Policy == policy.Home || copies == 1:
		p.try(0)
	default:
		draw := req.Draw * float64(copies)
		first := int(draw)
		if own := slices.Index(req.Ranked[:copies], req.Self); own >= 0 && req.WarmHere {
			first = own
		}
		p.frontier = copies
		p.second = (first + 1 + int((draw-float64(int(draw)))*float64(copies-1))) % copies
		p.try(first)
	}
	return p
}

// try makes an offer to a rank. An Ask can make the request wait for a cold start, so it goes only
// to the home and, if the home cannot run the Worker at all, to the nodes after it. Once a node has
// been busy, waiting in its queue is the better choice, and other nodes get a Spill.
func (p *Plan[N]) try(rank int) {
	p.at = rank
	p.Node = p.req.Ranked[rank]
	p.Offer = admission.Spill
	if p.busy < 0 && (rank == 0 || p.asked) {
		p.Offer = admission.Ask
		p.asked = true
	}
}

func (p *Plan[N]) insist(node N) {
	p.Node = node
	p.Offer = admission.Insist
}

// Refused moves to the next offer. It reports false if there is none, and the
// visitor must be told to come back later.
func (p *Plan[N]) Refused(verdict admission.Verdict) bool {
	if p.req.OwnCopy {
		p.req.OwnCopy = false
		*p = Begin(p.req)
		return true
	}
	if p.Offer == admission.Insist {
		again := verdict != admission.Busy && p.Node != p.req.Self
		p.insist(p.req.Self)
		return again
	}
	if p.req.Policy == policy.Home && verdict != admission.Gone {
		p.insist(p.req.Self)
		return true
	}
	if verdict == admission.Busy {
		p.needed = max(p.needed, p.at+1, p.req.Copies)
		if p.busy < 0 {
			p.busy = p.at
		}
	}
	switch {
	case p.busy < 0 && !p.asked:
		p.second = -1
		p.try(0)
	case verdict == admission.Starting:
		// That node is starting a copy. Going further would start more than one at a time.
		p.queue()
	case p.second >= 0:
		rank := p.second
		p.second = -1
		p.try(rank)
	case p.frontier < len(p.req.Ranked):
		p.frontier++
		p.try(p.frontier - 1)
	default:
		p.queue()
	}
	return true
}

// queue has the request wait where the Worker is known to be warm, or else here.
func (p *Plan[N]) queue() {
	if p.busy >= 0 {
		p.insist(p.req.Ranked[p.busy])
	} else {
		p.insist(p.req.Self)
	}
}

// Needed is how many copies the request showed the Worker to need, for its
// Spread, or 0 if it met no load. Call it when the plan has ended.
func (p *Plan[N]) Needed() int {
	if p.req.Policy != policy.Adaptive {
		return 0
	}
	if p.needed > 0 && p.Offer == admission.Spill {
		return max(p.needed, p.at+1)
	}
	return p.needed
}
