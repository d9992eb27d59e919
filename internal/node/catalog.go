package node

import (
	"context"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
)

// proposeTimeout is how long a node waits for the catalog's home, before it commits by itself.
const proposeTimeout = 3 * time.Second

var (
	proposeMethod = peer.Method[catalog.Proposal, catalog.Verdict]("propose")
	changeMethod  = peer.Method[catalog.Announcement, none]("change")
)

// catalogPeers is the cluster as the catalog uses it. It implements catalog.Peers.
type catalogPeers struct{ *Node }

func (n *Node) answerCatalog() {
	proposeMethod.Handle(n.cluster, n.catalog.Commit)
	changeMethod.Handle(n.cluster, func(ctx context.Context, a catalog.Announcement) (none, error) {
		return none{}, n.catalog.Learn(ctx, a)
	})
}

// connectCatalog is for a node that has joined its cluster.
func (n *Node) connectCatalog() {
	n.catalog.Connect(catalogPeers{n})
	n.every(time.Second, func(context.Context) {
		n.tellIfCutOff()
		n.gossip.UseCurrentKey()
	})
}

// home is the one node, of all data centers, that commits everyone's changes.
func (p catalogPeers) home() *peer.Peer { return p.homes.Global("catalog") }

func (p catalogPeers) IsHome() bool { return p.home().Self }

// otherHome is the home if that is another node and can be used, and else nil.
func (p catalogPeers) otherHome() *peer.Peer {
	home := p.home()
	if home.Self || home.Suspect() || home.LastHealth().CutOff {
		return nil
	}
	return home
}

func (p catalogPeers) Propose(ctx context.Context, proposal catalog.Proposal) (catalog.Verdict, error) {
	home := p.otherHome()
	if home == nil {
		return catalog.Verdict{}, catalog.ErrNotProposed
	}
	ctx, cancel := context.WithTimeout(ctx, proposeTimeout)
	defer cancel()
	return proposeMethod.Call(ctx, home, proposal)
}

func (p catalogPeers) Announce(a catalog.Announcement) {
	ctx, cancel := context.WithTimeout(context.Background(), announceTimeout)
	defer cancel()
	peer.Each(p.cluster.View().Peers, func(to *peer.Peer) {
		if !to.Self {
			_, _ = changeMethod.Call(ctx, to, a)
		}
	})
}
