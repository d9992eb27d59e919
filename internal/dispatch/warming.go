package dispatch

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/homes"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
)

const (
	// maxHints bounds the pre-warm hints that one node has on their way.
	maxHints    = 64
	hintTimeout = time.Second
	// replaceTimeout is the longest that a deploy waits for its instances.
	replaceTimeout = 5 * time.Second
)

type none = struct{}

var (
	prewarmMethod = peer.Method[pool.Ref, none]("prewarm")
	replaceMethod = peer.Method[[]pool.Ref, none]("replace")
	handOffMethod = peer.Method[homes.Change, none]("hand-off")
	adoptMethod   = peer.Method[pool.Resident, none]("adopt")
)

func (s *Shard) handleWarming() {
	prewarmMethod.Handle(s.Cluster, func(_ context.Context, ref pool.Ref) (none, error) {
		s.Pool.Prewarm(ref)
		return none{}, nil
	})
	replaceMethod.Handle(s.Cluster, func(ctx context.Context, refs []pool.Ref) (none, error) {
		s.replace(ctx, refs)
		return none{}, nil
	})
	handOffMethod.Handle(s.Cluster, func(ctx context.Context, change homes.Change) (none, error) {
		s.handOff(ctx, change)
		return none{}, nil
	})
	adoptMethod.Handle(s.Cluster, func(ctx context.Context, r pool.Resident) (none, error) {
		s.Pool.Adopt(ctx, r)
		return none{}, nil
	})
}

// Prewarm starts a version on the node that a request for it would go to. It does not wait.
func (s *Shard) Prewarm(ref pool.Ref) {
	home := s.Homes.Now().Workers.Home(string(ref.Worker))
	if home.Self || s.Policy == policy.Local || s.Policy == policy.Home && s.Pool.Has(ref) {
		s.Pool.Prewarm(ref)
		return
	}
	select {
	case s.hints <- none{}:
		s.hinting.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), hintTimeout)
			defer cancel()
			_, _ = prewarmMethod.Call(ctx, home, ref)
			<-s.hints
		})
	default:
	}
}

// PrepareDeploy starts the versions on every node that has their Worker warm.
func (s *Shard) PrepareDeploy(ctx context.Context, key catalog.WorkerKey, traffic []catalog.Traffic) {
	if !s.Policy.WarmsAhead() {
		return
	}
	var refs []pool.Ref
	for _, t := range traffic {
		if t.Percent > 0 {
			refs = append(refs, pool.Ref{Worker: key, Manifest: t.Manifest})
		}
	}
	ctx, cancel := context.WithTimeout(ctx, replaceTimeout)
	defer cancel()
	peer.Each(s.Cluster.View().Peers, func(p *peer.Peer) {
		if p.Self {
			s.replace(ctx, refs)
		} else if !p.Avoided() {
			_, _ = replaceMethod.Call(ctx, p, refs)
		}
	})
}

func (s *Shard) replace(ctx context.Context, refs []pool.Ref) {
	for _, ref := range refs {
		s.Pool.Replace(ctx, ref)
	}
}

// SetWeight changes this node's share of the ring, after the Workers that will
// move have been started on their next homes. 0 drains the node.
func (s *Shard) SetWeight(ctx context.Context, weight int) {
	s.moving.Lock()
	defer s.moving.Unlock()
	self := s.Cluster.View().Self
	change := homes.Change{Node: self.Name, Weight: weight}
	// Less weight moves only this node's Workers. More may draw any node's.
	s.Prepare(ctx, change, func(p *peer.Peer) bool { return p.Self == (weight < self.Weight) && p.Datacenter == self.Datacenter })
	s.Cluster.SetWeight(weight)
}

// Prepare has the chosen nodes hand off the Workers that a change will move away from them.
func (s *Shard) Prepare(ctx context.Context, change homes.Change, choose func(*peer.Peer) bool) {
	if !s.Policy.WarmsAhead() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, admission.HandOffFor)
	defer cancel()
	peer.Each(s.Cluster.View().Peers, func(p *peer.Peer) {
		if choose(p) && p.Self {
			s.handOff(ctx, change)
		} else if choose(p) {
			_, _ = handOffMethod.Call(ctx, p, change)
		}
	})
}

// handOff starts this node's warm Workers on their next homes: on all of those
// at once, and on each in turn, busiest first.
func (s *Shard) handOff(ctx context.Context, change homes.Change) {
	now, next, snapshot := s.Homes.Now().Workers, s.Homes.After(change).Workers, s.Catalog.Snapshot()
	moves := map[*peer.Peer][]pool.Resident{}
	for _, r := range slices.DeleteFunc(s.Pool.Residents(), func(r pool.Resident) bool {
		w := snapshot.Workers.Get(string(r.Worker))
		return w == nil || !w.Serves(r.Manifest)
	}) {
		if home := next.Home(string(r.Worker)); !home.Self && home.Name != now.Home(string(r.Worker)).Name {
			moves[home] = append(moves[home], r)
		}
	}
	var sends sync.WaitGroup
	for home, residents := range moves {
		sends.Go(func() {
			for _, r := range residents {
				if _, err := adoptMethod.Call(ctx, home, r); err != nil {
					s.Log.Warn("a hand-off stopped early; the rest will start cold", "to", home.Name, "error", err)
					return
				}
			}
		})
	}
	sends.Wait()
}
