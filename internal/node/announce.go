package node

import (
	"context"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/cluster/peer"
)

const (
	// A node that misses an announcement learns of the change from a forwarded request, or by polling.
	announceTimeout = time.Second
	// relayTimeout is for the home's round that is under way, for the next, and for the call itself.
	relayTimeout = 3 * announceTimeout
)

var (
	// announceMethod returns when the node has the change with that number.
	announceMethod = peer.Method[uint64, none]("announce")
	// relayMethod returns when the node has called announceMethod on every other.
	relayMethod = peer.Method[uint64, none]("relay-announcement")
)

// announced is the newest change that this node has told all others of. Its lock is held for a round of calls.
type announced struct {
	sync.Mutex
	number uint64
}

func (n *Node) answerAnnouncements() {
	announceMethod.Handle(n.cluster, func(ctx context.Context, number uint64) (none, error) {
		_, err := n.catalog.Await(ctx, number)
		if err != nil {
			n.catalog.Nudge()
		}
		return none{}, err
	})
	relayMethod.Handle(n.cluster, func(ctx context.Context, number uint64) (none, error) {
		if _, err := n.catalog.Await(ctx, number); err != nil {
			return none{}, err
		}
		n.announceToAll(number)
		return none{}, nil
	})
}

// announce tells every node of the newest change, and returns once those that answer have it.
// It goes through the catalog's home, where the edits of all nodes share a round of calls.
func (n *Node) announce(ctx context.Context) {
	number := n.catalog.Snapshot().Number
	if home := (catalogPeers{n}).otherHome(); home != nil {
		ctx, cancel := context.WithTimeout(ctx, relayTimeout)
		defer cancel()
		// A home of an earlier release has no such method.
		if _, err := relayMethod.Call(ctx, home, number); err == nil {
			return
		}
	}
	n.announceToAll(number)
}

// announceToAll calls every other node, unless a round with that change or a later one has ended meanwhile.
func (n *Node) announceToAll(number uint64) {
	n.announced.Lock()
	defer n.announced.Unlock()
	if n.announced.number >= number {
		return
	}
	// Others count on this round, so it does not end with its caller.
	ctx, cancel := context.WithTimeout(context.Background(), announceTimeout)
	defer cancel()
	newest := n.catalog.Snapshot().Number
	peer.Each(n.cluster.View().Peers, func(p *peer.Peer) {
		if !p.Self {
			_, _ = announceMethod.Call(ctx, p, newest)
		}
	})
	n.announced.number = newest
}
