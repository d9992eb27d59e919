package node

import (
	"context"
	"fmt"
	"time"

	"github.com/hearth-workers/hearth/internal/node/disk"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hearth-workers/hearth/internal/node/bytesize"
)

func (n *Node) diskSpace() disk.Space { return disk.Measure(n.Data, int64(n.MinFreeDisk)) }

// diskProblem is nil unless the node is low on disk.
func (n *Node) diskProblem() error {
	if !n.disk.IsLow() {
		return nil
	}
	s := n.diskSpace()
	return fmt.Errorf("low on disk: --data has %s. The node takes Workers again once it has %s", s, bytesize.Size(s.Plenty()))
}

func (n *Node) watchDisk() {
	gauge := func(name, help string, value func() float64) {
		promauto.With(n.metrics).NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, value)
	}
	gauge("hearth_disk_free_bytes", "Free space on the disk of --data.", func() float64 { return float64(n.diskSpace().Free) })
	gauge("hearth_disk_low", "1 while the node is low on disk.", func() float64 {
		if n.disk.IsLow() {
			return 1
		}
		return 0
	})
	n.every(disk.WatchEvery, n.checkDisk)
}

func (n *Node) checkDisk(ctx context.Context) {
	if n.diskSpace().IsShort() {
		n.emptyCaches()
	}
	space := n.diskSpace()
	if space.Size > 0 && !n.disk.IsLow() {
		n.chunks.MayGrowBy(space.RoomForCopies())
	}
	if changed := n.disk.Update(time.Now(), space); changed && n.disk.IsLow() {
		n.log.Error(n.diskProblem().Error())
	} else if changed {
		n.log.Info("the disk has room again")
	}

	// A node that is drained or stopping is out of the ring for another reason.
	if !n.healthy.Load() {
		return
	}
	// Where no other node could take its Workers, it does what it can for them.
	shouldLeave := n.disk.IsLow() && n.othersCanServe()
	switch weight := n.cluster.View().Self.Weight; {
	case shouldLeave && weight > 0:
		n.leaveRing(ctx)
	case !shouldLeave && int64(weight) != n.wantedWeight.Load():
		n.enterRing(ctx)
	}
}

func (n *Node) emptyCaches() {
	n.chunks.SetLimit(0)
	n.cache.Empty()
	n.pool.EvictFrozen()
}
