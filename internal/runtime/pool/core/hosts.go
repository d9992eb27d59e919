package core

import (
	"encoding/binary"
	"time"

	"github.com/zeebo/xxh3"
)

const (
	// severalObjectsFor is how long hosts count as serving several objects, after calls for two in a row.
	severalObjectsFor = time.Second
	// nearLimitPercent is the share of its memory limit from which a host is full.
	nearLimitPercent = 80
)

// hostOf picks the running host that an object's calls go to, by rendezvous hashing.
// An object starts in the host that first calls it, so calls to another host would be passed on.
func (v *version) hostOf(object uint64) (chosen *Instance) {
	var best uint64
	for _, in := range v.instances {
		score := xxh3.HashSeed(binary.LittleEndian.AppendUint64(make([]byte, 0, 8), object), in.serial)
		if in.state.running() && (chosen == nil || score > best) {
			chosen = in
			best = score
		}
	}
	return chosen
}

// noteObject records a call to the version's hosts. It reports whether all recent calls were for this object.
func (v *version) noteObject(now time.Duration, object uint64) (isOnlyOne bool) {
	if v.lastObject != object && v.lastObject != 0 {
		v.otherObjectAt = now
	}
	v.lastObject = object
	return v.otherObjectAt == 0 || now-v.otherObjectAt > severalObjectsFor
}

// NearMemoryLimit reports whether a host should take on no more objects than it must.
func (in *Instance) NearMemoryLimit() bool {
	return in.state.running() && in.memory > in.meter.memoryLimit*nearLimitPercent/100
}
