// Package disk decides what a node does as its disk fills. A host fails its writes on a full disk. So well
// before that, the node gives up what it can fetch again. If that is not enough it is low on disk, and leaves the ring.
package disk

import (
	"cmp"
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hearth-workers/hearth/internal/backoff"
	"github.com/hearth-workers/hearth/internal/node/bytesize"
)

// WatchEvery is how often a node should call Watch.Update.
const WatchEvery = time.Second

const defaultMinFree = 1 << 30

// lowFor keeps a node from taking back at once the objects that filled its disk. It doubles whenever the disk soon fills again.
var lowFor = backoff.Doubling{First: 10 * time.Second, Max: time.Hour}

// Space is that of a file system, in bytes. Size is 0 if it cannot be measured.
type Space struct{ Size, Free, MinFree int64 }

// Measure returns the space of a folder's file system. With a minFree of 0 it chooses one.
func Measure(folder string, minFree int64) Space {
	var stat syscall.Statfs_t
	_ = syscall.Statfs(folder, &stat)
	block := uint64(stat.Bsize)
	size := int64(stat.Blocks * block)
	return Space{Size: size, Free: int64(stat.Bavail * block), MinFree: cmp.Or(minFree, min(defaultMinFree, size/20))}
}

func (s Space) String() string {
	return fmt.Sprintf("%s of %s free", bytesize.Size(s.Free), bytesize.Size(s.Size))
}

// IsShort reports whether the node should empty its caches.
func (s Space) IsShort() bool { return s.Size > 0 && s.Free < s.MinFree }

// Plenty is the free space with which a node that is low takes Workers again.
func (s Space) Plenty() int64 { return 2 * s.MinFree }

// RoomForCopies is how much caches may grow, and still keep the disk well clear of its limit.
func (s Space) RoomForCopies() int64 { return s.Free - s.MinFree*3/2 }

// Watch knows whether the node is low on disk. IsLow may be called beside Update.
type Watch struct {
	isLow atomic.Bool
	// changed is when isLow last did, and lowFor how long it must stay set.
	changed time.Time
	lowFor  time.Duration
}

// IsLow reports whether the node should be out of the ring.
func (w *Watch) IsLow() bool { return w.isLow.Load() }

// Update takes the space that is left with the caches emptied, if it was short. It reports whether IsLow has changed.
func (w *Watch) Update(now time.Time, s Space) (changed bool) {
	switch since := now.Sub(w.changed); {
	case !w.IsLow() && s.IsShort():
		if since > lowFor.Max {
			w.lowFor = 0
		}
		w.lowFor = lowFor.After(w.lowFor)
	case w.IsLow() && s.Free >= s.Plenty() && since >= w.lowFor:
	default:
		return false
	}
	w.changed = now
	w.isLow.Store(!w.IsLow())
	return true
}
