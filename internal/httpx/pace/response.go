package pace

import (
	"net"
	"net/http"
	"sync"
	"time"
)

// StallLimit is how long a client may take none of its response before it is cut off.
const StallLimit = time.Minute

// Response returns a writer of net/http's that fails once a write has waited for StallLimit.
// The time between writes does not count, so a quiet stream stays open. Call stop before the
// handler returns.
func Response(w http.ResponseWriter) (guarded http.ResponseWriter, stop func()) {
	r := &response{ResponseWriter: w, control: http.NewResponseController(w)}
	// A deadline of net/http's own would end an HTTP/2 stream even while nothing is being written.
	r.timer = time.AfterFunc(StallLimit, r.cutOff)
	r.timer.Stop()
	return r, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.stopped = true
	}
}

type response struct {
	http.ResponseWriter
	control *http.ResponseController
	timer   *time.Timer

	mu sync.Mutex
	// stopped is set once the handler has returned, after which the writer must not be touched.
	stopped bool
}

func (r *response) cutOff() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.stopped {
		_ = r.control.SetWriteDeadline(time.Now().Add(-time.Second))
	}
}

func (r *response) Write(p []byte) (int, error) {
	r.timer.Reset(StallLimit)
	defer r.timer.Stop()
	return r.ResponseWriter.Write(p)
}

func (r *response) FlushError() error {
	r.timer.Reset(StallLimit)
	defer r.timer.Stop()
	return r.control.Flush()
}

func (r *response) Unwrap() http.ResponseWriter { return r.ResponseWriter }

// Conn is Response for a connection that has been hijacked. It is closed once a write has waited for StallLimit.
func Conn(c net.Conn) net.Conn {
	timer := time.AfterFunc(StallLimit, func() { _ = c.Close() })
	timer.Stop()
	return conn{c, timer}
}

type conn struct {
	net.Conn
	timer *time.Timer
}

func (c conn) Write(p []byte) (int, error) {
	c.timer.Reset(StallLimit)
	defer c.timer.Stop()
	return c.Conn.Write(p)
}

func (c conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}
