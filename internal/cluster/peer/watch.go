package peer

import (
	"context"
	"io"
	"iter"
	"net"
	"time"
)

const (
	// redialAfter spaces the tries to reach a process that is down.
	redialAfter = time.Second
	// shortLived is how soon a connection must end to count as a failed one. A dying process can
	// close its connections before its listener, which then takes one more.
	shortLived = 100 * time.Millisecond
)

// WatchProcess follows a process that another node runs, by the TCP address at which it listens.
// It yields true each time that it connects, and false about once a second while the process is
// down. It ends with ctx.
//
// A process is down if its node is gone from the cluster, or if it takes no connection. The
// first covers a machine that falls silent. The second is much quicker when only the process,
// or only the node, has been killed, as the kernel then closes the connection.
func (c *Cluster) WatchProcess(ctx context.Context, address string) iter.Seq[bool] {
	return func(yield func(alive bool) bool) {
		for ctx.Err() == nil {
			conn := c.connectToProcess(ctx, address)
			if conn == nil {
				if ctx.Err() != nil || !yield(false) {
					return
				}
				sleep(ctx, redialAfter)
				continue
			}
			if !yield(true) {
				_ = conn.Close()
				return
			}
			began := time.Now()
			c.awaitDisconnect(ctx, conn, hostOf(address))
			if lasted := time.Since(began); lasted < shortLived {
				if ctx.Err() != nil || !yield(false) {
					return
				}
				sleep(ctx, shortLived-lasted)
			}
		}
	}
}

// connectToProcess returns nil if the process is down.
func (c *Cluster) connectToProcess(ctx context.Context, address string) net.Conn {
	if c.hostIsGone(hostOf(address)) {
		return nil
	}
	conn, err := c.network.dialProcess(ctx, address)
	if err != nil {
		return nil
	}
	return conn
}

// awaitDisconnect closes the connection once its other end has, or its machine is gone, or ctx has ended.
func (c *Cluster) awaitDisconnect(ctx context.Context, conn net.Conn, host string) {
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		_, _ = io.CopyN(io.Discard, conn, 64<<10)
	}()
	defer func() {
		_ = conn.Close()
		<-closed
	}()
	for view := c.View(); !c.hostIsGone(host); view = c.View() {
		select {
		case <-view.Outdated():
		case <-closed:
			return
		case <-ctx.Done():
			return
		}
	}
}

// hostIsGone reports whether a machine has had a node, and has none now. One that was never
// seen is not gone: its node may have joined a moment ago.
func (c *Cluster) hostIsGone(host string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.deadHosts[host] {
		return false
	}
	for _, p := range c.alive {
		if hostOf(p.Address) == host {
			return false
		}
	}
	return true
}

func hostOf(address string) string {
	host, _, _ := net.SplitHostPort(address)
	return host
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
