// Package pooltest stands in for workerd in unit tests. Its processes are goroutines, so they run on a fake clock.
package pooltest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/httpx/h1"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/freezer"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
)

// What every process takes.
const (
	StartTime = 20 * time.Millisecond
	Memory    = 10 << 20
	CPULimit  = 100 * time.Millisecond

	FreezeTime = 30 * time.Millisecond
	ThawTime   = 5 * time.Millisecond
)

// Launcher implements pool.Launcher.
type Launcher struct {
	// Handler answers a process's requests. If it is nil, the answer is the version's manifest ID.
	Handler func(p *Process, w http.ResponseWriter, r *http.Request)
	// Fail, if it is set, may fail a start.
	Fail func(catalog.Ref) error
	// Members is what its hosts say of their group.
	Members []string

	mu        sync.Mutex
	processes []*Process
}

// Launch implements pool.Launcher.
func (l *Launcher) Launch(_ context.Context, in *pool.Instance, m *catalog.Manifest) (pool.Launched, error) {
	process, startup, err := l.Load(in.Ref(), m)
	return pool.Launched{Process: process, Startup: startup, Host: loneHost{l}}, err
}

// loneHost is in no group, and so holds no call.
type loneHost struct{ launcher *Launcher }

func (loneHost) Enter(context.Context, bool) (func(), error) { return func() {}, nil }
func (h loneHost) Nodes() []string                           { return h.launcher.Members }
func (loneHost) PrepareToJoin()                              {}
func (loneHost) Join(context.Context) error                  { return nil }
func (loneHost) SleepIfIdle(context.Context)                 {}
func (loneHost) HandOver(context.Context)                    {}

// NoCallees is for pool.Start.
func NoCallees(catalog.Ref, bool) {}

// Insist is the claim of a request that has nowhere else to go.
func Insist(ref catalog.Ref) pool.Claim {
	return pool.Claim{Arrival: core.Arrival{Ref: ref, Offer: admission.Insist}}
}

// Load makes a process, which takes StartTime.
func (l *Launcher) Load(ref catalog.Ref, m *catalog.Manifest) (*Process, core.Startup, error) {
	time.Sleep(StartTime)
	if l.Fail != nil {
		if err := l.Fail(ref); err != nil {
			return nil, core.Startup{}, err
		}
	}
	p := &Process{Ref: ref, caller: invocation.NewCaller(m, ref), done: make(chan struct{})}
	p.Resident.Store(Memory)
	handler := func(w http.ResponseWriter, r *http.Request) {
		if l.Handler != nil {
			l.Handler(p, w, r)
		} else {
			fmt.Fprint(w, ref.Manifest)
		}
	}
	p.server = &h1.Server{Handler: http.HandlerFunc(handler), Log: slog.Default(), MaxHead: 1 << 16, IdleFor: time.Minute}
	p.client = &relay.Client{IdleFor: time.Second, Dial: p.dial}

	l.mu.Lock()
	defer l.mu.Unlock()
	l.processes = append(l.processes, p)
	return p, core.Startup{Cost: StartTime, Memory: Memory, CPULimit: CPULimit, MemoryLimit: 10 * Memory}, nil
}

// Processes lists all that were made, oldest first.
func (l *Launcher) Processes() []*Process {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.processes)
}

// Process implements pool.Process.
type Process struct {
	Ref catalog.Ref
	// Used is its CPU in nanoseconds, Resident its memory, and Pending its promises given to waitUntil.
	Used, Resident, Pending atomic.Int64
	// Damaged makes a thaw fail.
	Damaged atomic.Bool

	caller *invocation.Caller
	server *h1.Server
	client *relay.Client
	once   sync.Once
	done   chan struct{}
}

func (p *Process) dial(context.Context) (net.Conn, error) {
	if p.Ended() {
		return nil, syscall.ECONNREFUSED
	}
	near, far := net.Pipe()
	p.server.ServeConn(far)
	return near, nil
}

// Ended reports whether it has been killed.
func (p *Process) Ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// PID implements pool.Process, as do the methods below.
func (p *Process) PID() int                   { return 1 }
func (p *Process) CPU() time.Duration         { return time.Duration(p.Used.Load()) }
func (p *Process) Memory() int64              { return p.Resident.Load() }
func (p *Process) Caller() *invocation.Caller { return p.caller }
func (p *Process) IsRunnable() bool           { return false }
func (p *Process) SetPaused(bool)             {}
func (p *Process) Kill()                      { p.once.Do(func() { close(p.done) }) }
func (p *Process) Done() <-chan struct{}      { return p.done }
func (p *Process) RanOutOfMemory() bool       { return false }
func (p *Process) Close(context.Context)      {}

func (p *Process) Freeze(ctx context.Context, _ freezer.Plan) (freezer.Cost, error) {
	select {
	case <-time.After(FreezeTime):
		return freezer.Cost{Memory: Memory / 20, Disk: Memory / 4}, nil
	case <-ctx.Done():
		return freezer.Cost{}, freezer.ErrIntact
	}
}

func (p *Process) Thaw() error {
	time.Sleep(ThawTime)
	if p.Damaged.Load() {
		return errors.New("the image is damaged")
	}
	return nil
}

func (p *Process) Serve() {
	<-p.done
	p.client.Close()
	p.server.Close()
}

func (p *Process) Fetch(
	ctx context.Context, _ *invocation.Invocation, req *relay.Request, extra ...relay.Field,
) (*relay.Response, error) {
	return p.client.Do(ctx, req, extra...)
}

func (p *Process) OpenSession(context.Context, *invocation.Invocation, io.Reader, func() error, func()) (io.ReadCloser, error) {
	return nil, errors.ErrUnsupported
}

func (p *Process) Ping(context.Context) (pending int, _ error) {
	if p.Ended() {
		return 0, syscall.ECONNREFUSED
	}
	return int(p.Pending.Load()), nil
}

// New returns a pool with room for so many processes, which closes with the test. Call its Start.
func New(t *testing.T, c *catalog.Catalog, room int64) *pool.Pool {
	return NewFreezing(t, c, room, core.FreezerConfig{})
}

// NewFreezing is New for a pool that freezes.
func NewFreezing(t *testing.T, c *catalog.Catalog, room int64, freezing core.FreezerConfig) *pool.Pool {
	p := pool.New(pool.Config{
		Observer: unobserved{},
		Catalog:  c,
		Policy:   policy.Adaptive,
		Memory:   room * Memory,
		Cores:    2,
		Freezer:  freezing,
		Log:      slog.New(slog.DiscardHandler),
		Metrics:  prometheus.NewRegistry(),
	})
	t.Cleanup(func() { p.Close(t.Context()) })
	return p
}

type unobserved struct{}

func (unobserved) Served(catalog.WorkerKey, time.Duration, bool, invocation.Waits) {}
func (unobserved) Started(catalog.WorkerKey)                                       {}
func (unobserved) Crashed(catalog.WorkerKey, string, string, string)               {}
