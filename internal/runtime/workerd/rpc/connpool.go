package rpc

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"capnproto.org/go/capnp/v3/std/capnp/rpc"

	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/h1"
)

const (
	maxIdleConns = 64
	// A message that crosses with a session's end can leave an entry in workerd's
	// tables, which goes when the connection is closed.
	maxConnUses = 1000
)

// ConnPool keeps RPC connections to one callee. Each carries a session at a time.
type ConnPool struct {
	// Dial returns a connection on which Cap'n Proto has begun.
	Dial func() (net.Conn, *bufio.Reader, error)

	mu     sync.Mutex
	idle   []*pooledConn
	closed bool
}

type pooledConn struct {
	net.Conn
	in   *bufio.Reader
	out  *bufio.Writer
	uses int
}

func (p *ConnPool) take() (*pooledConn, error) {
	p.mu.Lock()
	if last := len(p.idle) - 1; last >= 0 {
		defer p.mu.Unlock()
		kept := p.idle[last]
		p.idle = p.idle[:last]
		return kept, nil
	}
	p.mu.Unlock()
	conn, in, err := p.Dial()
	if err != nil {
		return nil, err
	}
	// The answer is a new connection's first export, which is rootExport.
	_, err = conn.Write(build(func(message rpc.Message) { _, _ = message.NewBootstrap() }))
	if err == nil {
		_, err = readFrame(in)
	}
	if err == nil {
		_, err = conn.Write(build(func(message rpc.Message) {
			finish, _ := message.NewFinish()
			finish.SetReleaseResultCaps(false)
		}))
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return &pooledConn{Conn: conn, in: in, out: bufio.NewWriter(h1.Direct(conn))}, nil
}

func (p *ConnPool) keep(kept *pooledConn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	kept.uses++
	if p.closed || len(p.idle) >= maxIdleConns || kept.uses >= maxConnUses || kept.SetReadDeadline(time.Time{}) != nil {
		return false
	}
	p.idle = append(p.idle, kept)
	return true
}

// Close closes idle connections, and the others as their sessions end.
func (p *ConnPool) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.CloseIdle()
}

// CloseIdle closes the connections that carry no session.
func (p *ConnPool) CloseIdle() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, kept := range p.idle {
		_ = kept.Close()
	}
	p.idle = nil
}

// ErrNotSent marks a failure from before the callee had the call.
var ErrNotSent = errors.New("the call was not sent")

// Exchange is a session at its callee's end. Read gives what the callee sends.
type Exchange struct {
	// Explain says why the callee ended early. The caller gets it as an exception.
	Explain func() error
	// OnReturn is called from Read, when the session's first call has returned.
	OnReturn func()

	pool  *ConnPool
	conn  *pooledConn
	sent  chan struct{} // closed when the caller's frames have ended
	whole atomic.Bool   // they ended with the session
	// opening is the question of the session's first call.
	opening uint32
	unread  []byte
	end     error
	clean   bool
}

// Begin sends a session's frames to the callee, with path in place of that of its opening call.
func (p *ConnPool) Begin(frames io.Reader, path ...string) (*Exchange, error) {
	in, done := buffered(frames)
	var first []byte
	var opening uint32
	for opened := false; !opened; {
		frame, err := readFrame(in)
		var message rpc.Message
		if err == nil {
			message, err = open(frame)
		}
		if err == nil {
			_, opened = callParams(message)
			if opened {
				call, _ := message.Call()
				opening = call.QuestionId()
				frame, err = withPath(frame, path...)
			}
		}
		first = append(first, frame...)
		if err != nil || len(first) > maxQueued {
			return nil, errors.Join(errMalformed, err)
		}
	}
	kept, err := p.take()
	if err == nil {
		if _, err = kept.out.Write(first); err == nil {
			err = kept.out.Flush()
		}
		if err != nil {
			_ = kept.Close()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	e := &Exchange{pool: p, conn: kept, opening: opening, sent: make(chan struct{})}
	go func() {
		defer close(e.sent)
		defer done()
		e.whole.Store(e.pump(in))
		_ = kept.SetReadDeadline(time.Now().Add(-time.Hour))
	}()
	return e, nil
}

func (e *Exchange) pump(in *bufio.Reader) (whole bool) {
	for {
		if _, err := in.Peek(1); err != nil {
			return err == io.EOF
		}
		data, _ := in.Peek(in.Buffered())
		if _, err := e.conn.out.Write(data); err != nil || e.conn.out.Flush() != nil {
			return false
		}
		_, _ = in.Discard(len(data))
	}
}

func (e *Exchange) Read(p []byte) (int, error) {
	for e.end == nil && (len(e.unread) == 0 || len(e.unread) < len(p) && e.conn.in.Buffered() > 0) {
		_, err := e.conn.in.Peek(1)
		e.clean = errors.Is(err, os.ErrDeadlineExceeded) && e.whole.Load()
		var frame []byte
		if err == nil {
			frame, err = readFrame(e.conn.in)
		}
		if err == nil && e.OnReturn != nil && answers(frame, e.opening) {
			e.OnReturn()
			e.OnReturn = nil
		}
		if err != nil {
			frame = nil
			e.end = io.EOF
			if !e.whole.Load() {
				frame = build(func(message rpc.Message) {
					exception, _ := message.NewAbort()
					throw(exception, fault.Of(e.Explain()))
				})
			}
		}
		if len(e.unread) == 0 {
			e.unread = frame
		} else {
			e.unread = append(e.unread, frame...)
		}
	}
	n := copy(p, e.unread)
	e.unread = e.unread[n:]
	if len(e.unread) > 0 {
		return n, nil
	}
	return n, e.end
}

// Close lets go of the connection. Unless the session ended well, the callee sees a disconnect.
func (e *Exchange) Close() error {
	if e.clean {
		<-e.sent
	}
	if !e.clean || !e.pool.keep(e.conn) {
		return e.conn.Close()
	}
	return nil
}
