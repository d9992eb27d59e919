package h1

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// headTimeout bounds a TLS handshake, and a request's head from its first byte.
	headTimeout = 15 * time.Second
	// watchAfter is how long a request runs before its client is watched for a disconnect.
	watchAfter = 20 * time.Millisecond
	// Limits on reading the part of a body that nobody wanted.
	drainBytes = 512 << 20
	drainTime  = time.Minute
	drainPause = 2 * time.Second
	// lingerFor lets a client read its response before unread bytes turn the close into a reset.
	lingerFor = 500 * time.Millisecond
)

type conn struct {
	server *Server
	nc     net.Conn
	socket net.Conn // below any TLS
	in     *bufio.Reader
	ctx    context.Context
	cancel context.CancelFunc

	idleSince atomic.Int64 // 0 during a request
	// deadlineAt is when the idle deadline was set, or 0 if another has been since.
	deadlineAt time.Duration
	writer     writer
	stall      stallGuard

	watchMu    sync.Mutex
	watchTimer *time.Timer
	watchable  bool          // the request's body has ended, and its handler has not
	watching   chan struct{} // closed when the watcher's read has returned
}

func newConn(s *Server, nc net.Conn) *conn {
	direct := Direct(nc)
	c := &conn{server: s, nc: nc, socket: nc, in: bufio.NewReader(direct)}
	if secure, ok := nc.(*tls.Conn); ok {
		c.socket = secure.NetConn()
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.stall = stallGuard{conn: nc, out: direct, limit: s.StallLimit}
	c.writer = writer{conn: c, out: bufio.NewWriter(&c.stall), header: http.Header{}}
	c.writer.direct, _ = direct.(*socket)
	c.idleSince.Store(int64(now()))
	return c
}

// idleFor is how long the connection has waited for its next request, or 0 if it has one.
func (c *conn) idleFor() time.Duration {
	if since := c.idleSince.Load(); since != 0 {
		return now() - time.Duration(since)
	}
	return 0
}

func (c *conn) abort() {
	c.cancel()
	_ = c.socket.Close()
}

func (c *conn) serve() {
	defer c.cancel()
	// The handshake is covered too, as it runs callbacks that choose certificates and start Workers.
	defer c.recoverPanic()
	blank := (&http.Request{
		RemoteAddr: c.nc.RemoteAddr().String(),
		Header:     http.Header{},
		Body:       http.NoBody,
	}).WithContext(c.ctx)
	if secure, ok := c.nc.(*tls.Conn); ok {
		if !c.handshake(secure) {
			return
		}
		blank.TLS = new(secure.ConnectionState())
	}
	r := new(http.Request)
	address := new(url.URL)
	for keep := true; keep; {
		*r = *blank
		*address = url.URL{}
		r.URL = address
		clear(r.Header)
		if err := c.readRequest(r); err != nil {
			c.refuse(err)
			break
		}
		keep = c.handle(r)
	}
	_ = c.nc.Close()
}

// recoverPanic ends the connection, and only that, if its goroutine panics.
func (c *conn) recoverPanic() {
	cause := recover()
	if cause == nil {
		return
	}
	if cause != http.ErrAbortHandler {
		c.server.Log.Error("a handler panicked", "cause", cause, "stack", string(debug.Stack()))
	}
	// A client that gets a head and a broken body knows that the server is alive. With nothing
	// at all, a node that relays for this one would take it for dead.
	if w := &c.writer; w.begun && !w.hijacked && w.left != unframed {
		c.stall.limit = 0
		_ = c.nc.SetWriteDeadline(time.Now().Add(lingerFor))
		_ = w.out.Flush()
	}
	c.abort()
	c.stopWatching()
}

// handshake reports whether the connection is still this server's to serve.
func (c *conn) handshake(secure *tls.Conn) bool {
	_ = secure.SetDeadline(time.Now().Add(headTimeout))
	err := secure.Handshake()
	_ = secure.SetDeadline(time.Time{})
	if plain, ok := errors.AsType[tls.RecordHeaderError](err); ok && plain.Conn != nil {
		_, _ = io.WriteString(plain.Conn, "HTTP/1.0 400 Bad Request\r\n\r\nThis port speaks TLS. Use https://\n")
	}
	if err != nil {
		c.abort()
		return false
	}
	if secure.ConnectionState().NegotiatedProtocol == "h2" {
		if batched, ok := c.socket.(*batcher); ok {
			batched.turnOn(c.server.StallLimit)
		}
		c.server.HTTP2(secure)
		return false
	}
	return true
}

func (c *conn) setDeadline(after time.Duration) {
	c.deadlineAt = 0
	_ = c.nc.SetReadDeadline(time.Now().Add(after))
}

func (c *conn) readRequest(r *http.Request) error {
	at := now()
	c.idleSince.Store(int64(at))
	// A deadline that is a second stale is as good, and costs nothing to keep.
	if c.deadlineAt == 0 || at-c.deadlineAt > time.Second {
		c.setDeadline(c.server.IdleFor)
		c.deadlineAt = at
	}
	// Some clients follow a body with a line break.
	for skipped := 0; skipped < 4; skipped++ {
		if first, err := c.in.Peek(1); err != nil {
			return err
		} else if first[0] != '\r' && first[0] != '\n' {
			break
		}
		_, _ = c.in.Discard(1)
	}
	c.idleSince.Store(0)
	head, err := readHead(c.in, c.server.MaxHead, func() { c.setDeadline(headTimeout) })
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return errSlowHead
	}
	if err != nil {
		return err
	}
	return parseRequest(head, r)
}

var errSlowHead = fmt.Errorf("the headers took over %v", headTimeout)

func (c *conn) refuse(err error) {
	status := http.StatusBadRequest
	switch _, bad := errors.AsType[malformed](err); {
	case err == errHeadTooLarge:
		status = http.StatusRequestHeaderFieldsTooLarge
		err = fmt.Errorf("the URL and the headers have over %d bytes", c.server.MaxHead)
	case err == errSlowHead:
		status = http.StatusRequestTimeout
	case !bad:
		return
	}
	text := "Bad request: " + err.Error() + ".\n"
	_ = c.nc.SetWriteDeadline(time.Now().Add(lingerFor))
	fmt.Fprintf(c.nc, "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s",
		status, http.StatusText(status), len(text), text)
	c.linger()
}

func (c *conn) linger() {
	if half, ok := c.nc.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
	_ = c.socket.SetReadDeadline(time.Now().Add(lingerFor))
	_, _ = io.Copy(io.Discard, c.socket)
}

// handle reports whether the connection can take another request.
func (c *conn) handle(r *http.Request) bool {
	w := &c.writer
	w.begin(r)
	var body *requestBody
	if r.ContentLength == 0 {
		c.startWatching()
	} else {
		c.deadlineAt = 0
		_ = c.nc.SetReadDeadline(time.Time{})
		body = &requestBody{conn: c, Body: newBody(c.in, r.ContentLength)}
		r.Body = body
		if r.ProtoMinor > 0 && strings.EqualFold(r.Header.Get("Expect"), "100-continue") {
			w.WriteHeader(http.StatusContinue)
		}
	}
	c.server.Handler.ServeHTTP(w, r)
	if w.hijacked {
		return false
	}
	keep := w.finish()
	if body != nil && !body.drain() {
		c.linger()
		return false
	}
	c.stopWatching()
	return keep && c.ctx.Err() == nil
}

func (c *conn) startWatching() {
	c.watchMu.Lock()
	defer c.watchMu.Unlock()
	c.watchable = true
	if c.watchTimer == nil {
		c.watchTimer = time.AfterFunc(watchAfter, c.watch)
	} else {
		c.watchTimer.Reset(watchAfter)
	}
}

// watch ends the context if the client goes away. A byte that it sends instead stays in the buffer.
func (c *conn) watch() {
	c.watchMu.Lock()
	if !c.watchable || c.watching != nil {
		c.watchMu.Unlock()
		return
	}
	c.watching = make(chan struct{})
	defer close(c.watching)
	_ = c.nc.SetReadDeadline(time.Time{})
	c.watchMu.Unlock()
	if _, err := c.in.Peek(1); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		c.cancel()
	}
}

func (c *conn) stopWatching() {
	c.watchMu.Lock()
	defer c.watchMu.Unlock()
	c.watchable = false
	if c.watchTimer != nil {
		c.watchTimer.Stop()
	}
	if c.watching != nil {
		c.setDeadline(-time.Hour)
		<-c.watching
		c.watching = nil
	}
}

// requestBody may be read by a goroutine that outlives its handler.
type requestBody struct {
	Body
	conn   *conn
	mu     sync.Mutex
	closed atomic.Bool
}

func (b *requestBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed.Load() {
		return 0, http.ErrBodyReadAfterClose
	}
	if b.end != nil {
		return 0, b.end
	}
	n, err := b.Body.Read(p)
	if err == io.EOF {
		b.conn.startWatching()
	}
	return n, err
}

func (b *requestBody) Close() error { return nil }

// drain reports whether it reached the body's end.
func (b *requestBody) drain() bool {
	b.closed.Store(true)
	b.conn.setDeadline(drainPause)
	b.mu.Lock()
	defer b.mu.Unlock()
	for start, dropped := now(), int64(0); b.end == nil && dropped < drainBytes && now()-start < drainTime; {
		b.conn.setDeadline(drainPause)
		n, _ := io.CopyN(io.Discard, &b.Body, 8<<10)
		dropped += n
	}
	return b.Ended()
}
