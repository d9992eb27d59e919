package pool

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/freezer"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
)

// Launcher makes the process of an instance. In a node it is group.Groups, for every Worker: that
// adds what a host needs, and has package launcher start workerd.
type Launcher interface {
	// Launch returns once the Worker's top-level code has run. A host has then not joined its group. After an error no process is left.
	Launch(ctx context.Context, in *Instance, m *catalog.Manifest) (Launched, error)
}

// Errors that a Launcher wraps. A fault is passed on to the requests. Any other is taken for a fault of the node.
var (
	// ErrBrokenCode means that another try would fail in the same way.
	ErrBrokenCode = errors.New("its top-level code failed")
	// ErrReplaced means that the version may not start, as it is not live.
	ErrReplaced = errors.New("the version is not live")
)

// ErrLeaving means that a host takes no more calls.
var ErrLeaving = errors.New("the host is leaving its group")

// Launched is a process that is ready for requests.
type Launched struct {
	Process Process
	Startup core.Startup
	// Host is nil for an instance.
	Host Host
}

// Host is a host's part in its group. In a node it is a member of package group.
type Host interface {
	// PrepareToJoin begins what Join needs of the store, so that this goes beside a thaw. It does not wait.
	PrepareToJoin()
	// Join makes a process that has loaded its code a member, which takes calls. After an error it must be killed.
	Join(context.Context) error
	// SleepIfIdle retires the host, unless its group has anything in flight or has had within core.SleepsAfter.
	SleepIfIdle(context.Context)
	// Enter waits while objects are on the move, and lets a call in. Call answered when it has been, or has failed.
	// A call whose flow has come from the group itself does not wait, since the move may be waiting for that flow.
	// The error is ErrLeaving, or that of ctx.
	Enter(ctx context.Context, fromGroup bool) (answered func(), err error)
	// Nodes names the nodes that the group has hosts on. It is empty while this node is the only one.
	Nodes() []string
	// HandOver returns once the host has given up its objects. The pool calls it when the host is retired.
	HandOver(context.Context)
}

// Process is what the pool needs of a workerd process that has loaded a Worker.
type Process interface {
	PID() int
	// CPU is what it has used so far, and Memory its private memory. Both are 0 once it has ended.
	CPU() time.Duration
	Memory() int64
	// IsRunnable reports whether its event loop is on a core, or waits for one. SetPaused keeps it off the cores, or ends that.
	IsRunnable() bool
	SetPaused(bool)
	// Caller is the instance as a source of calls to other Workers.
	Caller() *invocation.Caller

	// Fetch sends it a request. The invocation is nil for a visitor's request that needs none.
	Fetch(ctx context.Context, in *invocation.Invocation, req *relay.Request, extra ...relay.Field) (*relay.Response, error)
	// OpenSession begins an RPC session, and returns the frames that the process sends.
	// explain gives the caller's exception if they break off. onReturn is called when the first call has returned.
	OpenSession(ctx context.Context, in *invocation.Invocation, frames io.Reader, explain func() error, onReturn func()) (io.ReadCloser, error)
	// Ping waits in the event loop as a request does. It returns how many promises given to waitUntil are pending.
	Ping(ctx context.Context) (pending int, err error)

	// Freeze takes its memory, into an image, and Thaw gives that back.
	// After an error of either it is killed, unless ctx had ended and the error is freezer.ErrIntact.
	Freeze(ctx context.Context, plan freezer.Plan) (freezer.Cost, error)
	Thaw() error

	// Serve answers the calls that the process makes, until it has ended.
	Serve()
	Kill()
	// Done is closed when it has ended. RanOutOfMemory then says whether that was for a full heap.
	Done() <-chan struct{}
	RanOutOfMemory() bool
	// Close frees what it held on the node. Call it once, after it has ended.
	Close(ctx context.Context)
}
