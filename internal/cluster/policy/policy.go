// Package policy names the ways that a cluster can place and evict Workers.
//
// The decisions themselves are in dispatch/placement, runtime/pool/admission and runtime/pool/eviction.
package policy

// Name is a policy.
type Name string

const (
	// Local runs a Worker on whichever node a visitor reached.
	Local Name = "local"
	// Home sends a request to the Worker's home. An entry node that is refused
	// starts its own instance, and uses it until it is evicted.
	Home Name = "home"
	// Adaptive spills down the ring's ranking as load needs, runs a busy Worker where its
	// visitors enter, starts instances before traffic moves to them, and freezes those that are idle.
	Adaptive Name = "adaptive"
)

// All lists the policies, the baseline first.
var All = []Name{Local, Home, Adaptive}

// WarmsAhead reports whether Workers are started where they will be needed
// before a deploy or a change of the ring takes effect.
func (n Name) WarmsAhead() bool { return n == Adaptive }

// Freezes reports whether an idle instance is frozen where it would be evicted.
func (n Name) Freezes() bool { return n == Adaptive }
