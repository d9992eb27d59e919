package node

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hearth-workers/hearth/internal/node/bytesize"
)

// A stateful instance fails its writes when the disk is full. So well before that, the node gives up
// what it can fetch again. If that is not enough it is low on disk: it says so, and leaves the ring.

const (
	watchDiskEvery = time.Second
	defaultMinFree = 1 << 30
	// lowForAtLeast keeps a node from taking back at once the objects that filled its disk.
	lowForAtLeast = 10 * time.Second
	// maxLowFor bounds that time, which doubles whenever the disk soon fills again.
	maxLowFor = time.Hour
)

// space is that of a file system, in bytes. Both are 0 if it cannot be measured.
type space struct{ size, free int64 }

func (d dataDir) space() space {
	var stat syscall.Statfs_t
	_ = syscall.Statfs(string(d), &stat)
	block := uint64(stat.Bsize)
	return space{size: int64(stat.Blocks * block), free: int64(stat.Bavail * block)}
}

func (s space) String() string {
	return fmt.Sprintf("%s of %s free", bytesize.Size(s.free), bytesize.Size(s.size))
}

// diskWatch is what the node has done about its disk. Only checkDisk changes it.
type diskWatch struct {
	low atomic.Bool
	// changed is when low last did, and lowFor how long it must last.
	changed time.Time
	lowFor  time.Duration
}

func (n *Node) minFree(s space) int64 {
	return cmp.Or(int64(n.MinFreeDisk), min(defaultMinFree, s.size/20))
}

// diskProblem is nil unless the node is low on disk.
func (n *Node) diskProblem() error {
	if !n.disk.low.Load() {
		return nil
	}
	s := n.data.space()
	return fmt.Errorf("low on disk: --data has %s. The node takes Workers again once it has %s", s, bytesize.Size(2*n.minFree(s)))
}

func (n *Node) watchDisk() {
	gauge := func(name, help string, value func() float64) {
		promauto.With(n.metrics).NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, value)
	}
	gauge("hearth_disk_free_bytes", "Free space on the disk of --data.", func() float64 { return float64(n.data.space().free) })
	gauge("hearth_disk_low", "1 while the node is low on disk.", func() float64 {
		if n.disk.low.Load() {
			return 1
		}
		return 0
	})
	n.every(watchDiskEvery, n.checkDisk)
}

func (n *Node) checkDisk(ctx context.Context) {
	w := &n.disk
	s := n.data.space()
	if s.free < n.minFree(s) {
		n.emptyCaches()
		s = n.data.space()
	}
	hasPlenty := s.free >= 2*n.minFree(s)
	if s.size > 0 && !w.low.Load() {
		// Copies of chunks take only what keeps the disk well clear of its limit.
		n.chunks.MayGrowBy(s.free - n.minFree(s)*3/2)
	}
	switch isLow := w.low.Load(); {
	case !isLow && s.size > 0 && s.free < n.minFree(s):
		if time.Since(w.changed) > maxLowFor {
			w.lowFor = 0
		}
		w.lowFor = min(max(2*w.lowFor, lowForAtLeast), maxLowFor)
		w.changed = time.Now()
		w.low.Store(true)
		n.log.Error(n.diskProblem().Error())
	case isLow && hasPlenty && time.Since(w.changed) >= w.lowFor:
		w.changed = time.Now()
		w.low.Store(false)
		n.log.Info("the disk has room again")
	}

	// A node that is drained or stopping is out of the ring for another reason.
	if !n.healthy.Load() {
		return
	}
	// Where no other node could take its Workers, it does what it can for them.
	shouldLeave := w.low.Load() && n.othersCanServe()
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
