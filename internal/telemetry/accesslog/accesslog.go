// Package accesslog writes a line of JSON for each request that a node took
// from a visitor. The simulator reads the same lines.
package accesslog

import (
	"bufio"
	"encoding/json"
	"io"
	"sync/atomic"
	"time"
)

// Format is the version of an Entry.
const Format = 1

// Entry is one request.
type Entry struct {
	Format int       `json:"v"`
	Time   time.Time `json:"time"`
	// Node is the entry node.
	Node     string  `json:"node"`
	Ray      string  `json:"ray,omitempty"`
	Visitor  string  `json:"visitor,omitempty"`
	Method   string  `json:"method,omitempty"`
	Host     string  `json:"host,omitempty"`
	Path     string  `json:"path,omitempty"`
	Status   int     `json:"status,omitempty"`
	Duration float64 `json:"duration_ms,omitempty"`

	Worker   string  `json:"worker,omitempty"`
	Version  string  `json:"version,omitempty"`
	ServedBy string  `json:"served_by,omitempty"`
	Start    string  `json:"start,omitempty"`
	Wait     float64 `json:"wait_ms,omitempty"`
	// StartCost and Memory describe the instance that served.
	StartCost float64 `json:"start_ms,omitempty"`
	Memory    int64   `json:"memory_bytes,omitempty"`
}

// Millis is a duration as an Entry gives it.
func Millis(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// Writer never makes a request wait: what does not fit its queue is dropped and counted.
type Writer struct {
	Dropped atomic.Uint64
	queue   chan Entry
	stop    chan struct{}
	done    chan struct{}
}

// NewWriter writes to out until it is closed.
func NewWriter(out io.Writer) *Writer {
	w := &Writer{queue: make(chan Entry, 8192), stop: make(chan struct{}), done: make(chan struct{})}
	go func() {
		defer close(w.done)
		buffer := bufio.NewWriterSize(out, 64<<10)
		lines := json.NewEncoder(buffer)
		for stopped := false; !stopped || len(w.queue) > 0; {
			select {
			case entry := <-w.queue:
				if lines.Encode(entry) != nil || len(w.queue) == 0 && buffer.Flush() != nil {
					w.Dropped.Add(1)
					buffer.Reset(out) // A full disk may have room again later.
					lines = json.NewEncoder(buffer)
				}
			case <-w.stop:
				stopped = true
			}
		}
	}()
	return w
}

// Write queues an entry.
func (w *Writer) Write(entry Entry) {
	entry.Format = Format
	select {
	case w.queue <- entry:
	default:
		w.Dropped.Add(1)
	}
}

// Close writes what is queued.
func (w *Writer) Close() {
	close(w.stop)
	<-w.done
}
