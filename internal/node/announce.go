package node

import (
	"context"
	"slices"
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
	// relayMethod has the node call announceMethod on every other. It returns the names of those that have the change.
	relayMethod = peer.Method[uint64, []string]("relay-announcement")
)

// announced is the newest change that this node has told all others of. Its lock is held for a round of calls.
type announced struct {
	sync.Mutex
	number uint64
	// reached names the nodes that are known to have it.
	reached []string
}

func (n *Node) answerAnnouncements() {
	announceMethod.Handle(n.cluster, func(ctx context.Context, number uint64) (none, error) {
		_, err := n.catalog.Await(ctx, number)
		if err != nil {
			n.catalog.Nudge()
		}
		return none{}, err
	})
	relayMethod.Handle(n.cluster, func(ctx context.Context, number uint64) ([]string, error) {
		if _, err := n.catalog.Await(ctx, number); err != nil {
			return nil, err
		}
		return n.announceToAll(number), nil
	})
}

// announce tells every node of the newest change, and returns once those that answer have it.
// It goes through the catalog's home, where the edits of all nodes share a round of calls.
func (n *Node) announce(ctx context.Context) {
	number := n.catalog.Snapshot().Number
	var reached []string
	if home := (catalogPeers{n}).otherHome(); home != nil {
		ctx, cancel := context.WithTimeout(ctx, relayTimeout)
		defer cancel()
		// If the home fails, this node reaches the others itself.
		reached, _ = relayMethod.Call(ctx, home, number)
	} else {
		reached = n.announceToAll(number)
	}
	// The round may have missed a node that has just joined, or one that only this node can reach.
	n.announceToRest(ctx, number, reached)
}

// announceToAll calls every other node, unless a round with that change or a later one has ended
// meanwhile. It returns the names of those that have the change.
func (n *Node) announceToAll(number uint64) []string {
	n.announced.Lock()
	defer n.announced.Unlock()
	if n.announced.number < number {
		n.announced.number = n.catalog.Snapshot().Number
		// Others count on this round, so it does not end with its caller.
		n.announced.reached = n.announceToRest(context.Background(), n.announced.number, nil)
	}
	return n.announced.reached
}

// announceToRest calls the nodes that have not been reached, and returns the names of those that it reaches.
func (n *Node) announceToRest(ctx context.Context, number uint64, reached []string) (names []string) {
	ctx, cancel := context.WithTimeout(ctx, announceTimeout)
	defer cancel()
	var mu sync.Mutex
	peer.Each(n.cluster.View().Peers, func(p *peer.Peer) {
		if slices.Contains(reached, p.Name) {
			return
		}
		if !p.Self {
			if _, err := announceMethod.Call(ctx, p, number); err != nil {
				return
			}
		}
		mu.Lock()
		defer mu.Unlock()
		names = append(names, p.Name)
	})
	return names
}
