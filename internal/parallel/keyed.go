package parallel

import (
	"context"
	"sync"
)

// Keyed runs work in the background, one piece at a time for each key, and a bounded number in all.
type Keyed struct {
	ctx    context.Context
	cancel context.CancelFunc
	slots  chan struct{}
	work   sync.WaitGroup

	mu sync.Mutex
	// begun has, by key, a channel that is closed when the key's work ends.
	begun map[string]chan struct{}
}

// NewKeyed returns a Keyed that runs up to limit pieces at once.
func NewKeyed(limit int) *Keyed {
	k := &Keyed{slots: make(chan struct{}, limit), begun: map[string]chan struct{}{}}
	k.ctx, k.cancel = context.WithCancel(context.Background())
	return k
}

// Go begins the work, unless the key has some that has not ended. The result is closed when either ends.
func (k *Keyed) Go(key string, do func(context.Context)) <-chan struct{} {
	k.mu.Lock()
	defer k.mu.Unlock()
	if done := k.begun[key]; done != nil {
		return done
	}
	if k.ctx.Err() != nil {
		return k.ctx.Done()
	}
	done := make(chan struct{})
	k.begun[key] = done
	k.work.Go(func() {
		select {
		case k.slots <- struct{}{}:
			do(k.ctx)
			<-k.slots
		case <-k.ctx.Done():
		}
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(k.begun, key)
		close(done)
	})
	return done
}

// Close cancels the work, and waits for it.
func (k *Keyed) Close() {
	k.mu.Lock()
	k.cancel()
	k.mu.Unlock()
	k.work.Wait()
}
