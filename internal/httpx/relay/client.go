package relay

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hearth-workers/hearth/internal/httpx/h1"
)

const (
	maxIdle = 512
	// justUsed is how long a connection is taken on trust, for a request that can be sent again.
	justUsed = 10 * time.Millisecond
)

// Client keeps connections to one server.
type Client struct {
	// Dial connects to the server.
	Dial func(context.Context) (net.Conn, error)
	// IdleFor is how long a connection is kept unused. It must be well under
	// the server's own limit, or a request could cross with the server's close.
	IdleFor time.Duration
	// AwaitsContinue makes a long body wait after Kept bytes, until the server answers 100.
	AwaitsContinue bool

	mu     sync.Mutex
	idle   []*conn // the one used last is at the end
	open   map[*conn]struct{}
	sweep  *time.Timer
	closed bool
}

type conn struct {
	net.Conn
	raw      syscall.RawConn
	in       *bufio.Reader
	out      *bufio.Writer
	awaiting atomic.Bool // a response's head
	since    time.Time   // when it last became idle; zero during its first request

	// Closures made once, to spare each request an allocation.
	abort func()
	peek  func(fd uintptr)
	quiet bool
}

// isQuiet reports whether an idle connection is open, with nothing to read. One in memory cannot
// be asked, so it is never taken to be.
func (cn *conn) isQuiet() bool { return cn.raw != nil && cn.raw.Control(cn.peek) == nil && cn.quiet }

// take returns a connection. With careful it makes sure that the server has
// not closed it, which costs a system call.
func (c *Client) take(ctx context.Context, careful bool) (*conn, error) {
	for {
		var cn *conn
		c.mu.Lock()
		if last := len(c.idle) - 1; last >= 0 {
			cn = c.idle[last]
			c.idle = c.idle[:last]
		}
		c.mu.Unlock()
		if cn == nil {
			return c.connect(ctx)
		}
		// A server that closed the connection or died shows here, while the
		// request is still certain not to have reached it.
		idle := time.Since(cn.since)
		trusted := idle < justUsed && !careful
		if trusted || idle < c.IdleFor && cn.isQuiet() {
			return cn, nil
		}
		c.discard(cn)
	}
}

func (c *Client) connect(ctx context.Context) (*conn, error) {
	nc, err := c.Dial(ctx)
	if err != nil {
		return nil, err
	}
	socket := nc
	if wrapped, ok := nc.(interface{ NetConn() net.Conn }); ok {
		socket = wrapped.NetConn()
	}
	// Closing TLS writes to the other end, which may not be reading.
	closer := nc
	if _, secure := nc.(*tls.Conn); secure {
		closer = socket
	}
	direct := h1.Direct(nc)
	cn := &conn{Conn: nc, in: bufio.NewReader(direct), out: bufio.NewWriter(direct), abort: func() { _ = closer.Close() }}
	if withDescriptor, ok := socket.(syscall.Conn); ok {
		if cn.raw, err = withDescriptor.SyscallConn(); err != nil {
			cn.abort()
			return nil, err
		}
	}
	one := make([]byte, 1)
	cn.peek = func(fd uintptr) {
		_, err := syscall.Read(int(fd), one) // Go's sockets never block.
		cn.quiet = errors.Is(err, syscall.EAGAIN)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open == nil {
		c.open = map[*conn]struct{}{}
	}
	c.open[cn] = struct{}{}
	return cn, nil
}

func (c *Client) discard(cn *conn) {
	cn.abort()
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.open, cn)
}

func (c *Client) release(cn *conn) {
	cn.since = time.Now()
	c.mu.Lock()
	keep := !c.closed && len(c.idle) < maxIdle
	if keep {
		c.idle = append(c.idle, cn)
		if c.sweep == nil {
			c.sweep = time.AfterFunc(c.IdleFor, c.sweepIdle)
		}
	}
	c.mu.Unlock()
	if !keep {
		c.discard(cn)
	}
}

func (c *Client) sweepIdle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.idle) > 0 && (c.closed || time.Since(c.idle[0].since) >= c.IdleFor) {
		c.idle[0].abort()
		delete(c.open, c.idle[0])
		c.idle[0] = nil
		c.idle = c.idle[1:]
	}
	c.sweep = nil
	if len(c.idle) > 0 {
		c.sweep = time.AfterFunc(c.IdleFor, c.sweepIdle)
	}
}

// Close closes idle connections, and the others as their responses end.
func (c *Client) Close() {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.sweepIdle()
}

// CloseIdle closes the connections that are not in use. The client can still make new ones.
func (c *Client) CloseIdle() {
	c.mu.Lock()
	idle := c.idle
	c.idle = nil
	c.mu.Unlock()
	for _, cn := range idle {
		c.discard(cn)
	}
}

// Abort fails the requests that still wait for a response, as when the server
// is known to be dead. Responses that have begun go on.
func (c *Client) Abort() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for cn := range c.open {
		if cn.awaiting.Load() {
			cn.abort()
		}
	}
}
