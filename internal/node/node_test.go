package node

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/homes"
)

func TestOneNodeOfAllDataCentersLooksAfterTheStore(t *testing.T) {
	c := catalogtest.New(t)
	var network peer.MemoryNetwork
	defer network.Close()
	var nodes []*homes.Homes
	for name, datacenter := range map[string]string{"a": "east", "b": "east", "c": "west", "d": "west"} {
		cluster := network.Add(peer.Info{Name: name, Datacenter: datacenter, Weight: 1})
		nodes = append(nodes, homes.New(cluster, c.Catalog, prometheus.NewRegistry()))
	}
	count := 0
	for _, node := range nodes {
		if doesUpkeep(node) {
			count++
		}
	}
	if count != 1 {
		t.Errorf("%d nodes do", count)
	}
}
