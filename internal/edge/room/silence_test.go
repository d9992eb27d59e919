package room

import (
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/edge/room/tickets"
)

func TestAGateIsIsolatedThoughItsCounterWasCutOffWithIt(t *testing.T) {
	viewOf := func(names ...string) *peer.View {
		var network peer.MemoryNetwork
		t.Cleanup(network.Close)
		var cluster *peer.Cluster
		for _, name := range names {
			cluster = network.Add(peer.Info{Name: name})
		}
		return cluster.View()
	}
	all := viewOf("a", "b", "c")
	alone := viewOf("a")
	now := time.Now()
	var c contact
	report := func(view *peer.View, after time.Duration) {
		now = now.Add(after)
		c.see(view, now)
		c.last.Store(int64(clock(now)))
	}
	isFenced := func(view *peer.View) bool { return c.isIsolated(view, clock(now)+tickets.FenceAfter) }

	report(all, 0)
	if isFenced(all) {
		t.Error("a failure of the store alone fenced it")
	}
	report(alone, time.Minute)
	if c.isIsolated(alone, clock(now)) || !isFenced(alone) {
		t.Error("it must renew sessions while its own counter answers, and no longer")
	}
	report(alone, rememberFor)
	if isFenced(alone) {
		t.Error("it still misses nodes that left long ago")
	}
}
