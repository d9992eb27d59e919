package tickets

import (
	"math"
	"time"
)

// planEvery is how often the policies other than Leases divide the free slots afresh.
const planEvery = 5 * time.Second

// curveFactor is the power of the utilization in Curve.
const curveFactor = 1

// Share is a data center's part in a plan.
type Share struct {
	Nodes int
	// History is how many were active there in the last minute.
	History int
	// Reserved is set by Divide.
	Reserved int
}

// Plan divides the free slots for one round, as Cloudflare does.
type Plan struct {
	Round               Time
	Limit, Active, Free int
	Shares              map[string]Share
	// Nodes and Anywhere are set by Divide.
	Nodes, Anywhere int
}

// Divide reserves for each data center the part of the free slots that it had of the limit.
func (p Plan) Divide() Plan {
	history := 0
	for _, s := range p.Shares {
		history += s.History
	}
	p.Anywhere = p.Free
	for name, s := range p.Shares {
		s.Reserved = p.Free * s.History / max(p.Limit, history, 1)
		p.Shares[name] = s
		p.Nodes = p.Nodes + s.Nodes
		p.Anywhere = p.Anywhere - s.Reserved
	}
	return p
}

// Budget is how many one node may admit in the round, under Even or Curve.
func (p Plan) Budget(policy Policy, datacenter string) int {
	scale := 1.0
	if policy == Curve {
		scale = math.Pow(min(float64(p.Active)/float64(max(p.Limit, 1)), 1), curveFactor)
	}
	part := func(slots, nodes int) int { return int(float64(slots) / max(float64(nodes)*scale, 1)) }
	share := p.Shares[datacenter]
	return part(share.Reserved, share.Nodes) + part(p.Anywhere, p.Nodes)
}
