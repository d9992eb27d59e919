package testbed

import (
	"net"
	"strings"
	"sync"
	"time"
)

// Wire passes connections on to a server, and can be cut.
type Wire struct {
	Address string
	delay   time.Duration

	mu   sync.Mutex
	cut  bool
	open map[net.Conn]bool
}

// StartWire listens on loopback.
func StartWire(t T, server string) *Wire { return startWire(t, server, 0) }

func startWire(t T, server string, delay time.Duration) *Wire {
	t.Helper()
	listener, err := net.Listen("tcp", Address())
	Must(t, err)
	w := &Wire{Address: listener.Addr().String(), delay: delay, open: map[net.Conn]bool{}}
	t.Cleanup(func() {
		_ = listener.Close()
		w.Cut(true)
	})
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go w.pass(near, server)
		}
	}()
	return w
}

func (w *Wire) pass(near net.Conn, server string) {
	defer near.Close()
	w.mu.Lock()
	cut := w.cut
	w.open[near] = true
	w.mu.Unlock()
	if far, err := net.Dial("tcp", server); err == nil && !cut {
		go func() {
			w.copyLate(far, near)
			_ = far.Close()
		}()
		w.copyLate(near, far)
	} else if err == nil {
		_ = far.Close()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.open, near)
}

// Cut ends every connection and takes no more, or with false mends the wire.
func (w *Wire) Cut(cut bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cut = cut
	if cut {
		for conn := range w.open {
			_ = conn.Close()
		}
	}
}

// Endpoint is the S3 server's address.
func (s *S3) Endpoint() string { return strings.TrimPrefix(s.Env[0], "AWS_ENDPOINT_URL=http://") }

// Through makes the node reach its S3 server by a wire of its own. Call it before the node starts.
func (n *Node) Through(s *S3) *Wire {
	w := StartWire(n.cluster.T, s.Endpoint())
	n.Env = append(n.Env, "AWS_ENDPOINT_URL=http://"+w.Address)
	return w
}
