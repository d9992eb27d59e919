package homes

import (
	"cmp"
	"iter"
	"slices"

	"github.com/hearth-workers/hearth/internal/cluster/peer"
)

// Job is what a node is wanted for. It decides which nodes are passed over, so callers need not weigh
// what gossip, heartbeats and failed sends say.
type Job struct {
	needsStore bool
	// inBackground is for work that goes through many keys or nodes. It makes do with heartbeats that
	// may be some seconds old, or every node would send four a second to all others.
	inBackground bool
}

var (
	// Serving is a request for an instance or for the cache.
	Serving = Job{}
	// Storing is a request that needs the store: a call to a host, or a change of the catalog.
	Storing = Job{needsStore: true}
	// Warming is the starting and retiring of instances.
	Warming = Job{inBackground: true}
	// Upkeep is other background work, which needs the store: alarms, quotas, expiry and collection.
	Upkeep = Job{needsStore: true, inBackground: true}
)

// Fits reports whether a node can do the job now.
func (j Job) Fits(p *peer.Peer) bool {
	return j.reaches(p) && (!j.needsStore || p.Weight > 0 && !p.LastHealth().CutOff)
}

func (j Job) reaches(p *peer.Peer) bool {
	if j.inBackground {
		return !p.LastSuspect()
	}
	return !p.Suspect()
}

// first returns the first of the named nodes that fits. If the store is out of everyone's reach, that is the
// first that answers, so that nodes still agree. If none does, it is this node.
func (j Job) first(view *peer.View, names iter.Seq[string]) *peer.Peer {
	var answering *peer.Peer
	for name := range names {
		p := view.Find(name)
		if j.Fits(p) {
			return p
		}
		if answering == nil && j.reaches(p) {
			answering = p
		}
	}
	return cmp.Or(answering, view.Self)
}

// Moves notices when the homes for a job may have moved: the rings are new, or other nodes can do the job.
type Moves struct {
	Job   Job
	rings *Rings
	unfit []string
}

// Happened reports whether that is so since its last call, and is true at the first.
func (m *Moves) Happened(rings *Rings) bool {
	var unfit []string
	for _, p := range rings.Peers {
		if !m.Job.Fits(p) {
			unfit = append(unfit, p.Name)
		}
	}
	happened := rings != m.rings || !slices.Equal(unfit, m.unfit)
	m.rings = rings
	m.unfit = unfit
	return happened
}
