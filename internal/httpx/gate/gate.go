// Package gate holds back what is read from connections, except until a time that its owner keeps putting off.
package gate

import (
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"
)

// ErrShut is what waiting for a gate gives once it will never open again.
var ErrShut = errors.New("the gate is shut")

// Gate is open until a time, then closed until that is put off, and in the end shut. The nil Gate is always open.
type Gate struct{ state atomic.Pointer[state] }

type state struct {
	until time.Time
	shut  bool
	// outdated is closed when there is a newer state.
	outdated chan struct{}
}

// New returns a gate that is closed. Only one goroutine may open and shut it.
func New() *Gate {
	g := new(Gate)
	g.state.Store(&state{outdated: make(chan struct{})})
	return g
}

// OpenUntil takes a time that was worked out from time.Now.
func (g *Gate) OpenUntil(until time.Time) { g.set(&state{until: until}) }

// Shut closes the gate for good.
func (g *Gate) Shut() { g.set(&state{shut: true}) }

func (g *Gate) set(next *state) {
	next.outdated = make(chan struct{})
	close(g.state.Swap(next).outdated)
}

// isOpen asks both of the machine's clocks. The monotonic one stands still while the machine is
// suspended, and the other can be set back.
func (s *state) isOpen() bool {
	now := time.Now()
	return now.Before(s.until) && now.Round(0).Before(s.until.Round(0))
}

// Wait returns nil at a moment at which the gate is open.
func (g *Gate) Wait(ctx context.Context) error {
	if g == nil {
		return nil
	}
	for {
		s := g.state.Load()
		if s.shut {
			return ErrShut
		}
		if s.isOpen() {
			return nil
		}
		select {
		case <-s.outdated:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Conn returns a connection whose reads wait for the gate, after the bytes have come. Closing it
// ends that wait, and a read deadline does not.
func (g *Gate) Conn(inner net.Conn) net.Conn {
	if g == nil {
		return inner
	}
	life, end := context.WithCancel(context.Background())
	return &conn{Conn: inner, gate: g, life: life, end: end}
}

type conn struct {
	net.Conn
	gate *Gate
	life context.Context
	end  func()
}

func (c *conn) Read(p []byte) (int, error) { return c.readFrom(c.Conn, p) }

// Through returns another reader and writer of the socket, whose reads wait for the gate too. See h1.Direct.
func (c *conn) Through(open func(net.Conn) io.ReadWriter) io.ReadWriter {
	return through{open(c.Conn), c}
}

type through struct {
	io.ReadWriter
	conn *conn
}

func (t through) Read(p []byte) (int, error) { return t.conn.readFrom(t.ReadWriter, p) }

func (c *conn) readFrom(socket io.Reader, p []byte) (int, error) {
	n, err := socket.Read(p)
	if n > 0 {
		if err := c.gate.Wait(c.life); err != nil {
			return 0, err
		}
	}
	return n, err
}

func (c *conn) Close() error {
	c.end()
	return c.Conn.Close()
}

// CloseWrite passes a half close on, if the connection has those.
func (c *conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}

// NetConn is as for a tls.Conn: the socket below, which must not be read. The connection is no
// syscall.Conn itself, as a reader could then go round the gate.
func (c *conn) NetConn() net.Conn { return c.Conn }

// Listener returns a listener whose connections are from Conn.
func (g *Gate) Listener(inner net.Listener) net.Listener { return listener{inner, g} }

type listener struct {
	net.Listener
	gate *Gate
}

func (l listener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return l.gate.Conn(accepted), nil
}
