package cache

import (
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	maxMarks = 1 << 16
	// markLifetime lets a URL be tried again, since its origin may have changed.
	markLifetime = 2 * time.Minute
)

// marks is a set of URLs, each of which stays in it for a while.
type marks struct{ since *lru.Cache[id, time.Time] }

func newMarks() marks {
	since, _ := lru.New[id, time.Time](maxMarks)
	return marks{since}
}

func (m marks) add(url id)    { m.since.Add(url, time.Now()) }
func (m marks) remove(url id) { m.since.Remove(url) }

func (m marks) has(url id) bool {
	since, found := m.since.Peek(url)
	return found && time.Since(since) < markLifetime
}
