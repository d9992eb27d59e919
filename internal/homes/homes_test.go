package homes

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
)

func TestAHomeIsTheFirstNodeThatCanDoTheJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var network peer.MemoryNetwork
		defer network.Close()
		nodes := map[string]*peer.Cluster{}
		for _, name := range []string{"a", "b", "c"} {
			nodes[name] = network.Add(peer.Info{Name: name, Weight: 1})
		}
		c := catalogtest.New(t).Catalog
		ranked := New(nodes["a"], c, prometheus.NewRegistry()).Now().Workers.Place("key", make([]*peer.Peer, 0, 3))
		asking := New(nodes[ranked[2].Name], c, prometheus.NewRegistry())
		expect := func(when string, serving, storing int) {
			t.Helper()
			time.Sleep(time.Minute)
			for job, want := range map[Job]int{Serving: serving, Warming: serving, Storing: storing, Upkeep: storing} {
				if got := asking.Now().Workers.Home("key", job).Name; got != ranked[want].Name {
					t.Errorf("%s: the home for %+v is %s, want %s", when, job, got, ranked[want].Name)
				}
			}
		}
		cutOff := func(rank int) { nodes[ranked[rank].Name].SetStatus(func(s *peer.Status) { s.CutOff = true }) }
		expect("while all are well", 0, 0)
		cutOff(0)
		expect("with the first cut off from the store", 0, 1)
		cutOff(1)
		cutOff(2)
		expect("with the store down", 0, 0)
		network.Kill(nodes[ranked[0].Name])
		expect("with the first silent too", 1, 1)
	})
}
