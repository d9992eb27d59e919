package homes

import (
	"context"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/parallel"
)

const (
	// A node that misses an announcement learns of the change from a forwarded request, or by polling.
	announceTimeout = time.Second
	// proposeTimeout is how long a node waits for the catalog's home, before it commits by itself.
	proposeTimeout = 3*time.Second + announceTimeout
)

var (
	proposeMethod  = peer.Method[catalog.Proposal, catalog.Verdict]("propose")
	announceMethod = peer.Method[catalog.Announcement, struct{}]("change")
)

// catalogPeers is the cluster as the catalog uses it.
type catalogPeers struct{ *Homes }

// CatalogPeers answers other nodes' proposals and announcements. Give the result to the catalog once the node has joined.
func (h *Homes) CatalogPeers() catalog.Peers {
	proposeMethod.Handle(h.cluster, h.catalog.Commit)
	announceMethod.Handle(h.cluster, func(ctx context.Context, a catalog.Announcement) (struct{}, error) {
		return struct{}{}, h.catalog.Learn(ctx, a)
	})
	return catalogPeers{h}
}

// IsHome reports whether this is the one node, of all data centers, that commits everyone's changes.
func (p catalogPeers) IsHome() bool { return p.GlobalFor("catalog", Upkeep).Self }

func (p catalogPeers) Propose(ctx context.Context, proposal catalog.Proposal) (catalog.Verdict, error) {
	home := p.GlobalFor("catalog", Storing)
	if home.Self {
		return catalog.Verdict{}, catalog.ErrNotProposed
	}
	ctx, cancel := context.WithTimeout(ctx, proposeTimeout)
	defer cancel()
	return proposeMethod.Call(ctx, home, proposal)
}

func (p catalogPeers) Announce(a catalog.Announcement) {
	ctx, cancel := context.WithTimeout(context.Background(), announceTimeout)
	defer cancel()
	parallel.Each(p.cluster.View().Peers, func(to *peer.Peer) {
		if !to.Self {
			_, _ = announceMethod.Call(ctx, to, a)
		}
	})
}
