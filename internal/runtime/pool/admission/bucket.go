package admission

import "time"

// Bucket bounds a rate, and allows a burst. The zero state is a full bucket.
type Bucket struct {
	Every time.Duration
	Burst int
	spent time.Duration // when the bucket will be full again
}

// Take reports whether one more is allowed now.
func (b *Bucket) Take(now time.Duration) bool {
	next := max(b.spent, now) + b.Every
	if next-now > time.Duration(b.Burst)*b.Every {
		return false
	}
	b.spent = next
	return true
}

// Reserve takes the next turn, and returns how long to wait for it.
func (b *Bucket) Reserve(now time.Duration) time.Duration {
	b.spent = max(b.spent, now) + b.Every
	return max(b.spent-now-time.Duration(b.Burst)*b.Every, 0)
}

// HandOffStarts bounds the starts that a node makes ahead of a deploy or a
// change of the ring, so that they leave it CPU for requests.
func HandOffStarts() Bucket { return Bucket{Every: 25 * time.Millisecond, Burst: 4} }

// HandOffFor is the longest that a change of the ring waits for its hand-off.
const HandOffFor = 20 * time.Second

// HandshakeStarts bounds the starts that TLS handshakes cause on a node.
func HandshakeStarts() Bucket { return Bucket{Every: 50 * time.Millisecond, Burst: 16} }

// MaxUnclaimed is the most instances on a node that a handshake started and no
// request has used. Past it a new one takes the place of the oldest, once that
// has had ClaimWithin to get its request.
const (
	MaxUnclaimed = 16
	ClaimWithin  = 2 * time.Second
)

// FillEvery is how often a node looks for changes of the ring, after which it fills its homes.
const FillEvery = 2 * time.Second

// FillLanes is how many Workers a node starts and freezes at once, to fill its homes.
// With FillPause that takes a quarter of its cores.
func FillLanes(cores int) int { return max(cores/4, 1) }

// FillPause is how long a lane rests after a Worker that took so long.
func FillPause(took time.Duration, cores int) time.Duration {
	return took * time.Duration(max(4-cores, 0)) / time.Duration(cores)
}
