package node

import (
	"context"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
)

const (
	// proposeTimeout is how long a node waits for the catalog's home, before it commits by itself.
	proposeTimeout = 3 * time.Second
	// upgradeEvery spaces the checks whether the store's next format can be switched on.
	upgradeEvery = 5 * time.Second
)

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
func (n *Node) connectCatalog(ctx context.Context) {
	n.catalog.Connect(catalogPeers{n})
	if n.catalog.Snapshot().Format < catalog.Format {
		upgrade := &storeUpgrade{Node: n}
		upgrade.try(ctx)
		n.every(upgradeEvery, func(ctx context.Context) {
			if (catalogPeers{n}).IsHome() {
				upgrade.try(ctx)
			}
		})
	}
	n.background(n.keepSplitting)
	n.every(time.Second, func(context.Context) {
		n.tellIfCutOff()
		n.gossip.UseCurrentKey()
	})
}

// keepSplitting has the catalog's home split the storage of accounts from store format 1.
func (n *Node) keepSplitting(ctx context.Context) {
	for {
		if (catalogPeers{n}).IsHome() {
			n.logFailure("splitting storage into groups", n.groups.SplitStorage(ctx))
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(upgradeEvery):
		}
	}
}

// storeUpgrade switches on this release's format, once every node reads it. Each node tries as it
// starts, which is enough unless the last old node has died. For that the catalog's home goes on trying.
type storeUpgrade struct {
	*Node
	done bool
	// waitingFor is the node that was last logged.
	waitingFor string
}

func (u *storeUpgrade) try(ctx context.Context) {
	if u.done {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 2*upgradeEvery)
	defer cancel()
	behind, err := u.gossip.Behind(ctx, catalog.Format)
	switch {
	case err != nil:
	case behind == "":
		err = u.catalog.Upgrade(ctx)
		u.done = err == nil
	case behind != u.waitingFor:
		u.waitingFor = behind
		u.log.Warn("a node of an earlier release is listed, so stateful instances still share the machine's network", "node", behind)
	}
	u.logFailure("upgrading the store", err)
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
