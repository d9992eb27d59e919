package gate

import (
	"errors"
	"net"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func TestBytesThatComeLateWaitForTheGate(t *testing.T) {
	for name, c := range map[string]struct {
		then func(*Gate, net.Conn)
		want bool
	}{
		"it opens again":           {func(g *Gate, _ net.Conn) { g.OpenUntil(time.Now().Add(time.Second)) }, true},
		"it is shut":               {func(g *Gate, _ net.Conn) { g.Shut() }, false},
		"the connection is closed": {func(_ *Gate, conn net.Conn) { _ = conn.Close() }, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := New()
				near, far := net.Pipe()
				conn := g.Conn(near)
				began := time.Now()
				// The read begins while the gate is open.
				g.OpenUntil(began.Add(time.Second))
				time.AfterFunc(2*time.Second, func() { _, _ = far.Write([]byte("stale")) })
				time.AfterFunc(time.Minute, func() { c.then(g, conn) })
				n, err := conn.Read(make([]byte, 10))
				if time.Since(began) != time.Minute || (n > 0) != c.want || (err == nil) != c.want {
					t.Errorf("read %d bytes after %v (%v)", n, time.Since(began), err)
				}
			})
		})
	}
}

func TestNoReaderCanGoRoundTheGate(t *testing.T) {
	g := New()
	if _, raw := g.Conn(new(net.TCPConn)).(syscall.Conn); raw {
		t.Error("its descriptor can be had, which h1.Direct would read")
	}
	g.Shut()
	if err := g.Wait(t.Context()); !errors.Is(err, ErrShut) {
		t.Errorf("got %v", err)
	}
}
