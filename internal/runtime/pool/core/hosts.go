package core

import (
	"encoding/binary"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/hearth-workers/hearth/internal/backoff"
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

// An object that is not called is dropped by workerd after one to two times openFor. To run again it needs the store.
const openFor = 70 * time.Second

// openObjects has the objects that a host has answered for: since a time, and in the stretch before that.
type openObjects struct {
	since          time.Duration
	newer, earlier map[uint64]struct{}
}

// mustOpen reports whether a call to a host would wait for its object to be opened.
func (in *Instance) mustOpen(now time.Duration, object uint64) bool {
	o := &in.objects
	if age := now - o.since; age > openFor && !in.version.worker.key.IsKVOrD1() {
		if age > 2*openFor {
			o.newer = nil
		}
		*o = openObjects{since: now, earlier: o.newer}
	}
	_, isNewer := o.newer[object]
	_, isEarlier := o.earlier[object]
	return !isNewer && !isEarlier
}

func (o *openObjects) add(object uint64) {
	if o.newer == nil {
		o.newer = map[uint64]struct{}{}
	}
	o.newer[object] = struct{}{}
}

// SleepsAfter is how long a host must have been idle before it sleeps to free its memory.
const SleepsAfter = 10 * time.Second

// suggestionPause spaces the suggestions to a host that stays awake for its work. Each takes the turn of a freeze.
var suggestionPause = backoff.Doubling{First: SleepsAfter, Max: 10 * time.Minute}

// maySuggestSleep reports whether a host has had no call lately, nor that suggestion.
func (in *Instance) maySuggestSleep(now time.Duration) bool {
	return in.IsHost() && in.state == Serving && now-in.lastUsed >= SleepsAfter && now-in.suggestedAt >= in.suggestionPause
}

func (in *Instance) noteSuggestion(now time.Duration) {
	if in.lastUsed > in.suggestedAt {
		in.suggestionPause = 0
	}
	in.suggestedAt = now
	in.suggestionPause = suggestionPause.After(in.suggestionPause)
}
