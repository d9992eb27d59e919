package pool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/runtime/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/runtime/workerd/rpc"
)

// Caller is the instance as a source of calls.
func (l *Lease) Caller() *invocation.Caller { return l.in.caller }

// Bind makes the request an invocation with a context, which ends with the lease.
func (l *Lease) Bind(invocation *invocation.Invocation) {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	l.invocation = invocation
}

// Do sends the request to the instance. If the instance was killed for
// exceeding a limit, the error is the fault that says so.
func (l *Lease) Do(ctx context.Context, req *relay.Request, extra ...relay.Field) (*relay.Response, error) {
	to, viaAssets := l.in.process.Fetch, true
	if l.invocation != nil {
		switch entry := l.invocation.Entry; {
		case entry.Event == invocation.EventAsset:
			to = l.in.process.Assets
		case entry.Event == "" && entry.Entrypoint == "":
			to = l.in.process.Front
		default:
			to, viaAssets = l.in.process.Door, false
		}
		extra = append(extra, relay.Field{Name: workerd.EnvelopeHeader, Value: invocation.Escape(l.invocation.Envelope())})
	}
	if viaAssets && l.in.assets != nil {
		if err := l.in.assets.Prepare(ctx, req.Target, l.in.rewrites); err != nil {
			return nil, errors.Join(fault.NoCode, err)
		}
	}
	resp, err := to.Do(ctx, req, extra...)
	l.failed = err != nil && ctx.Err() == nil || err == nil && resp.Status >= http.StatusInternalServerError
	if err == nil && l.invocation != nil {
		l.invocation.Responded(resp.Status, resp.Header[workerd.HeldHeader] != nil)
	}
	return resp, l.conclude(ctx, err)
}

// Session begins an RPC session, and returns what the instance sends. Closing that releases the lease.
func (l *Lease) Session(ctx context.Context, frames io.Reader) (io.ReadCloser, error) {
	envelope, _ := json.Marshal(l.invocation.Envelope())
	exchange, err := l.in.process.RPC.Begin(frames, "open", string(envelope))
	if errors.Is(err, rpc.ErrNotSent) {
		err = fmt.Errorf("%w: %w", relay.ErrNotSent, err)
	}
	if err = l.conclude(ctx, err); err != nil {
		return nil, err
	}
	exchange.Explain = func() string { return fault.Of(l.conclude(ctx, io.ErrUnexpectedEOF)).Message }
	return session{exchange, l}, nil
}

type session struct {
	*rpc.Exchange
	lease *Lease
}

func (s session) Close() error {
	defer s.lease.Release()
	return s.Exchange.Close()
}

// conclude records that the instance has answered, or finds out why it has not.
func (l *Lease) conclude(ctx context.Context, err error) error {
	if err != nil && ctx.Err() == nil {
		// A process's sockets close a moment before its end is known.
		select {
		case <-l.in.process.Done():
			l.pool.ended(l.in)
		case <-time.After(100 * time.Millisecond):
		}
	}
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	if l.answer(); err == nil {
		return nil
	}
	if l.outcome = invocation.Canceled; l.in.removed {
		l.outcome = l.in.outcome()
	}
	if l.in.failure != nil {
		return l.in.failure
	}
	return err
}

// outcome is that of the invocations in an instance that has ended. It needs the lock.
func (in *instance) outcome() string {
	switch in.failure {
	case fault.OverCPU:
		return invocation.ExceededCPU
	case fault.OverMemory:
		return invocation.ExceededMemory
	}
	return invocation.Unknown
}
