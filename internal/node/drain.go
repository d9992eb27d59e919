package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/cluster/peer"
)

// gossipTime lets every entry node learn that this one has left the ring.
const gossipTime = 500 * time.Millisecond

var errStarting = errors.New("it is starting, drained or stopping")

// drain is the first half of Stop, and can be undone.
func (n *Node) drain(ctx context.Context, undo bool) error {
	switch {
	case !n.healthy.Load() && !n.drained.Load():
		return errStarting
	case !undo && !n.othersCanServe():
		return errors.New("no other node of its data center could take its Workers")
	}
	n.drained.Store(!undo)
	n.edge.Drain(!undo)
	if undo {
		n.enterRing(ctx)
		n.healthy.Store(true)
		return nil
	}
	n.healthy.Store(false)
	n.leaveRing(ctx)
	return nil
}

func (n *Node) othersCanServe() bool {
	return slices.ContainsFunc(n.cluster.View().Peers, func(p *peer.Peer) bool {
		return !p.Self && p.Weight > 0 && p.Datacenter == n.Datacenter
	})
}

func (n *Node) enterRing(ctx context.Context) {
	n.dispatcher.SetWeight(ctx, int(n.wantedWeight.Load()))
}

// leaveRing gives the node's Workers and objects to the others.
func (n *Node) leaveRing(ctx context.Context) {
	n.dispatcher.SetWeight(ctx, 0)
	known := time.After(gossipTime)
	n.groups.HandOverAll(ctx)
	<-known
}

// Stop hands the node's Workers to their next homes, lets what is in flight
// finish, and ends the node. It hurries once ctx ends.
func (n *Node) Stop(ctx context.Context) {
	n.drained.Store(false)
	n.healthy.Store(false)
	n.edge.Drain(true)
	if len(n.cluster.View().Peers) > 1 {
		delay := time.After(n.DrainDelay)
		n.dispatcher.SetWeight(ctx, 0)
		known := time.After(gossipTime)
		n.groups.HandOverAll(ctx)
		for _, wait := range []<-chan time.Time{known, delay} {
			select {
			case <-wait:
			case <-ctx.Done():
			}
		}
	}
	n.dispatcher.StopAccepting()
	ctx, cancel := context.WithTimeout(ctx, n.DrainTimeout)
	defer cancel()
	n.close(ctx)
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		n.log.Warn(fmt.Sprintf("work that was still in flight after %v was cut off", n.DrainTimeout))
	}
}
