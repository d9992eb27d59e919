package tails

import (
	"context"
	"sync"
)

// counter counts work that is under way. Unlike a sync.WaitGroup, the wait for it can be given
// up, and work may be added during the wait.
type counter struct {
	mu    sync.Mutex
	count int
	// zero is made by a waiter, and closed when the count reaches 0.
	zero chan struct{}
}

func (c *counter) add(delta int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.count += delta
	if c.count == 0 && c.zero != nil {
		close(c.zero)
		c.zero = nil
	}
}

// awaitZero reports false if ctx ended first.
func (c *counter) awaitZero(ctx context.Context) bool {
	c.mu.Lock()
	if c.count == 0 {
		c.mu.Unlock()
		return ctx.Err() == nil
	}
	if c.zero == nil {
		c.zero = make(chan struct{})
	}
	zero := c.zero
	c.mu.Unlock()

	select {
	case <-zero:
		return true
	case <-ctx.Done():
		return false
	}
}
