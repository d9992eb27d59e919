package h1

import (
	"bytes"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// fullBatch is how much is sent without waiting for more.
	fullBatch = 16 << 10
	// lastBatchFor is the least time that a deadline leaves a client to take what has been written.
	lastBatchFor = time.Second
)

// batcher gathers the writes to a connection until the goroutines that can run have run. Go's HTTP/2
// server writes each head and each body by itself, and each write wakes the client.
type batcher struct {
	net.Conn
	// isOn is set once the connection has negotiated HTTP/2. Until then everything passes straight through.
	isOn atomic.Bool
	// deadline closes the connection.
	deadline *time.Timer

	// mu is held while a batch is sent, so a client that does not read holds up the next write.
	mu  sync.Mutex
	out stallGuard
	// batch is nil while nothing waits, so that an idle connection keeps no buffer.
	batch *bytes.Buffer
	// isPlanned is set while a goroutine is on its way to send the batch.
	isPlanned bool
	failure   error
}

var batches = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// turnOn also makes the connection fail once its client has taken nothing for stallLimit.
func (b *batcher) turnOn(stallLimit time.Duration) {
	b.out = stallGuard{conn: b.Conn, out: b.Conn, limit: stallLimit}
	b.deadline = time.AfterFunc(time.Hour, func() { _ = b.Conn.Close() })
	b.deadline.Stop()
	b.isOn.Store(true)
}

// Write may report the failure of an earlier write.
func (b *batcher) Write(p []byte) (int, error) {
	if !b.isOn.Load() {
		return b.Conn.Write(p)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failure != nil {
		return 0, b.failure
	}
	if b.batch == nil {
		b.batch = batches.Get().(*bytes.Buffer)
	}
	b.batch.Write(p)
	if b.batch.Len() >= fullBatch {
		b.sendLocked()
	} else if !b.isPlanned {
		b.isPlanned = true
		go b.sendAfterOthers()
	}
	return len(p), b.failure
}

func (b *batcher) sendAfterOthers() {
	runtime.Gosched()
	b.send()
}

func (b *batcher) send() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.isPlanned = false
	b.sendLocked()
}

func (b *batcher) sendLocked() {
	if b.batch == nil {
		return
	}
	// No write may follow to learn of a failure, so the connection's reader is told.
	if _, b.failure = b.out.Write(b.batch.Bytes()); b.failure != nil {
		_ = b.Conn.Close()
	}
	b.batch.Reset()
	batches.Put(b.batch)
	b.batch = nil
}

// SetWriteDeadline takes the deadline to be for the whole connection, as batches are sent after their writes
// have returned. Only TLS sets one, as it closes.
func (b *batcher) SetWriteDeadline(at time.Time) error {
	switch {
	case !b.isOn.Load():
		return b.Conn.SetWriteDeadline(at)
	case at.IsZero():
		b.deadline.Stop()
	default:
		b.deadline.Reset(max(time.Until(at), lastBatchFor))
	}
	return nil
}

// Close first sends what waits.
func (b *batcher) Close() error {
	if b.isOn.Load() {
		b.deadline.Reset(lastBatchFor)
		defer b.deadline.Stop()
		b.send()
	}
	return b.Conn.Close()
}
