package rpc

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"

	"capnproto.org/go/capnp/v3/std/capnp/rpc"

	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/h1"
	"github.com/hearth-workers/hearth/internal/parallel"
)

const (
	// maxQueued bounds the bytes that wait for either side of a connection.
	maxQueued = 64 << 20
	// maxEntries bounds a connection's calls and stubs.
	maxEntries = 1 << 20
)

var lost = &fault.Fault{Message: "The Worker ended before the call did. It may have acted on it.", Retryable: true}

// Route carries a session to its callee, until the session is over. Reading the
// session gives what the caller sends; what the callee sends goes to Receive. An
// error's fault becomes the caller's exception.
type Route func(context.Context, *Session) error

// Mux is a caller's connection.
type Mux struct {
	ctx   context.Context
	route Route
	tasks sync.WaitGroup

	mu      sync.Mutex
	entries map[name]*entry // by the caller's names
	serial  uint32
	// roots are the caller's open questions for the bootstrap capability.
	roots  map[uint32]bool
	out    queue // to the caller
	queued int   // to all callees
	room   sync.Cond
	closed bool
}

// queue is bytes that wait for one reader.
type queue struct {
	data  []byte
	ready sync.Cond
}

// Session is one call, with the stubs, callbacks and streams that come of it.
type Session struct {
	Opening Opening

	mux     *Mux
	entries map[name]*entry // by the callee's names
	out     queue
	routed  bool
	over    bool
	failure *fault.Fault
}

// Serve splits a connection until it ends. Its sessions end with it.
func Serve(conn net.Conn, in *bufio.Reader, route Route) {
	ctx, cancel := context.WithCancel(context.Background())
	m := &Mux{ctx: ctx, route: route, entries: map[name]*entry{}, roots: map[uint32]bool{}}
	m.room.L = &m.mu
	m.out.ready.L = &m.mu
	m.tasks.Go(func() { m.write(h1.Direct(conn)) })
	for {
		frame, err := readFrame(in)
		if err != nil || m.take(caller, nil, frame) != nil {
			break
		}
	}
	_ = conn.Close()
	m.close()
	cancel()
	m.tasks.Wait()
}

func (m *Mux) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
	for _, e := range m.entries {
		e.session.out.ready.Signal()
	}
	m.out.ready.Signal()
	m.room.Broadcast()
}

func (m *Mux) write(conn io.Writer) {
	defer m.close()
	m.mu.Lock()
	defer m.mu.Unlock()
	for !m.closed {
		data := m.out.data
		if len(data) == 0 {
			m.out.ready.Wait()
			continue
		}
		m.out.data = nil
		m.room.Broadcast()
		m.mu.Unlock()
		_, err := conn.Write(data)
		m.mu.Lock()
		if err != nil {
			return
		}
	}
}

// take handles a frame. The session is nil if it is from the caller.
func (m *Mux) take(from side, s *Session, frame []byte) (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	// The library panics on a field that a malformed message lacks.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", errMalformed, cause)
		}
	}()
	for !m.closed && (from == caller && m.queued > maxQueued || len(m.out.data) > maxQueued) {
		m.room.Wait()
	}
	message, err := open(frame)
	switch {
	case err != nil:
		return err
	case m.closed || len(m.entries) > maxEntries:
		return net.ErrClosed
	case from == callee && (s.over || s.failure != nil):
		return nil
	case from == callee && message.Which() == rpc.Message_Which_abort:
		exception, _ := message.Abort()
		reason, _ := exception.Reason()
		isRetryable := exception.Type() == rpc.Exception_Type_disconnected
		m.fail(s, &fault.Fault{Message: strings.TrimPrefix(reason, "jsg.Error: "), Retryable: isRetryable})
		return nil
	case from == caller && message.Which() == rpc.Message_Which_bootstrap:
		m.bootstrap(message)
		return nil
	default:
		if s, err = m.book(from, s, message); s == nil {
			return err
		}
	}
	m.send(from.other(), s, frame)
	if params, ok := callParams(message); ok && !s.routed && s.failure == nil {
		s.routed = true
		s.Opening = readOpening(params)
		m.tasks.Go(s.run)
	}
	m.review(s, message)
	return nil
}

// review ends a session that has nothing left.
func (m *Mux) review(s *Session, last rpc.Message) {
	switch {
	case s.failure != nil:
		m.standIn(s)
	case len(s.entries) == 0:
		s.over = true
		s.out.ready.Signal()
	case !s.routed && last.Which() == rpc.Message_Which_finish && s.abandoned():
		m.fail(s, &fault.Fault{Message: "The call was not made."})
	}
}

// abandoned reports whether the caller wants no answer, as when its arguments could not be serialized.
func (s *Session) abandoned() bool {
	for n, e := range s.entries {
		if n.kind == question && !e.finished {
			return false
		}
	}
	return true
}

func (m *Mux) newSession() *Session {
	s := &Session{mux: m, entries: map[name]*entry{}}
	s.out.ready.L = &m.mu
	return s
}

// orphan is a session for a call whose target is unknown.
func (m *Mux) orphan() *Session {
	s := m.newSession()
	s.failure = lost
	return s
}

func (m *Mux) send(to side, s *Session, frame []byte) {
	q := &m.out
	if to == callee {
		q = &s.out
		if s.failure != nil {
			return
		}
		m.queued += len(frame)
	}
	q.data = append(q.data, frame...)
	q.ready.Signal()
}

func (m *Mux) fail(s *Session, failure *fault.Fault) {
	if s.failure == nil {
		s.failure = failure
		m.queued = m.queued - len(s.out.data)
		s.out.data = nil
		m.room.Broadcast()
		s.out.ready.Signal()
		m.standIn(s)
	}
}

func (s *Session) run() {
	parallel.GrowStack()
	failure := lost
	if err := s.mux.route(s.mux.ctx, s); err != nil {
		failure = fault.Of(err)
	}
	s.mux.mu.Lock()
	defer s.mux.mu.Unlock()
	s.mux.fail(s, failure)
}

// Read gives what the caller has sent. io.EOF means that neither side holds anything of the other's.
func (s *Session) Read(p []byte) (int, error) {
	m := s.mux
	m.mu.Lock()
	defer m.mu.Unlock()
	for len(s.out.data) == 0 {
		switch {
		case s.over:
			return 0, io.EOF
		case s.failure != nil || m.closed:
			return 0, io.ErrUnexpectedEOF
		}
		s.out.ready.Wait()
	}
	n := copy(p, s.out.data)
	s.out.data = s.out.data[n:]
	m.queued = m.queued - n
	m.room.Broadcast()
	return n, nil
}

// Receive passes on what the callee sends, until that ends.
func (s *Session) Receive(frames io.Reader) error {
	in, done := buffered(frames)
	defer done()
	for {
		frame, err := readFrame(in)
		if err == nil {
			err = s.mux.take(callee, s, frame)
		}
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

var readers = sync.Pool{New: func() any { return bufio.NewReader(nil) }}

func buffered(source io.Reader) (in *bufio.Reader, done func()) {
	in = readers.Get().(*bufio.Reader)
	in.Reset(source)
	return in, func() {
		in.Reset(nil)
		readers.Put(in)
	}
}
