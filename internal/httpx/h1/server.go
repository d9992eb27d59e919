package h1

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// Server serves HTTP/1.1. It differs from net/http for a Handler in these ways:
//
//   - The Request and both header maps are reused once the handler returns.
//   - The Request's context is the connection's.
//   - The request's body may be read while the response is written, by any
//     goroutine. What is left of it is then read and dropped, so that a client
//     which writes before it reads gets its response.
//   - No Content-Type is guessed.
type Server struct {
	Handler http.Handler
	Log     *slog.Logger
	// MaxHead bounds the request line and the headers together.
	MaxHead int
	// IdleFor is how long a connection may wait for its next request.
	IdleFor time.Duration
	// StallLimit, if it is set, is how long a client may take none of its response.
	// The listener should then come from Listen.
	StallLimit time.Duration
	// HTTP2, if set, takes over the TLS connections that negotiated it.
	HTTP2 func(*tls.Conn)

	stopping, closed atomic.Bool
	mu               sync.Mutex
	conns            map[*conn]struct{}
	serving          sync.WaitGroup
	// emptied is made by Shutdown, and closed when no connection is left.
	emptied chan struct{}
}

// Serve serves a listener's connections until it is closed.
func (s *Server) Serve(listener net.Listener) {
	for {
		switch nc, err := listener.Accept(); {
		case err == nil:
			s.ServeConn(nc)
		case errors.Is(err, net.ErrClosed):
			return
		default:
			s.Log.Warn("cannot accept a connection", "error", err)
			time.Sleep(100 * time.Millisecond)
		}
	}
}

// ServeConn serves a connection in the background.
func (s *Server) ServeConn(nc net.Conn) {
	c := newConn(s, nc)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Load() {
		_ = nc.Close()
		return
	}
	if s.conns == nil {
		s.conns = map[*conn]struct{}{}
	}
	s.conns[c] = struct{}{}
	s.serving.Go(func() {
		c.serve()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.conns, c)
		if len(s.conns) == 0 && s.emptied != nil {
			close(s.emptied)
			s.emptied = nil
		}
	})
}

// closeIdleAfter is how long a connection must be idle before a stopping server closes it.
// A busy client is told with its next response, and loses nothing.
const closeIdleAfter = 250 * time.Millisecond

// Shutdown lets requests and WebSockets finish while ctx lasts, and then cuts
// them off. The caller closes the listeners first.
func (s *Server) Shutdown(ctx context.Context) {
	defer s.Close()
	emptied := make(chan struct{})
	s.mu.Lock()
	s.stopping.Store(true)
	if len(s.conns) == 0 {
		close(emptied)
	} else {
		s.emptied = emptied
	}
	s.mu.Unlock()

	// A connection that has a request closes by itself after the response, so only the idle ones need watching.
	ticker := time.NewTicker(closeIdleAfter / 5)
	defer ticker.Stop()
	for {
		s.abortIf(func(c *conn) bool { return c.idleFor() > closeIdleAfter })
		select {
		case <-ticker.C:
		case <-emptied:
			return
		case <-ctx.Done():
			return
		}
	}
}

// Close cuts off every connection, and waits for their handlers. The caller closes the listeners first.
func (s *Server) Close() {
	s.closed.Store(true)
	s.abortIf(func(*conn) bool { return true })
	s.serving.Wait()
}

func (s *Server) abortIf(chosen func(*conn) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		if chosen(c) {
			c.abort()
		}
	}
}

var epoch = time.Now()

// now is never 0.
func now() time.Duration { return time.Since(epoch) + 1 }
