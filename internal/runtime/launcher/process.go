package launcher

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"

	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/gate"
	"github.com/hearth-workers/hearth/internal/httpx/jsonheader"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/assets"
	"github.com/hearth-workers/hearth/internal/runtime/freezer"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/runtime/workerd/rpc"
)

// Process is a workerd that has loaded a Worker. It implements pool.Process.
type Process struct {
	*workerd.Process
	launcher *Launcher
	caller   *invocation.Caller
	// assets is nil for a Worker that has no static files. With assetRewrites, any URL may lead to any of them.
	assets        *assets.Folder
	assetRewrites bool
}

// Caller implements pool.Process.
func (p *Process) Caller() *invocation.Caller { return p.caller }

// Join is that of workerd.Process. A user Worker's host gets its terms first, as they may have changed while it was parked.
func (p *Process) Join(ctx context.Context, g *gate.Gate) error {
	noted, _ := p.launcher.config.Catalog.Terms(p.caller.Worker)
	if terms, ok := invocation.ParseTerms(p.caller.Worker, noted); ok {
		p.caller.SetTerms(terms)
	}
	return blameCode(p.Process.Join(ctx, g))
}

// Fetch implements pool.Process.
func (p *Process) Fetch(
	ctx context.Context, in *invocation.Invocation, req *relay.Request, extra ...relay.Field,
) (*relay.Response, error) {
	if err := p.AwaitGate(ctx); err != nil {
		return nil, err
	}
	socket := socketFor(in)
	// Files come to the node's disk when they are first asked for.
	if socket != workerd.ShimSocket && p.assets != nil {
		if err := p.assets.Prepare(ctx, req.Target, p.assetRewrites); err != nil {
			return nil, errors.Join(fault.NoCode, err)
		}
	}
	if in == nil {
		return p.Client(socket).Do(ctx, req, extra...)
	}
	extra = append(extra, relay.Field{Name: workerd.InvocationHeader, Value: jsonheader.Encode(in.Description())})
	resp, err := p.Client(socket).Do(ctx, req, extra...)
	if err == nil {
		in.Responded(resp.Status, resp.Header[workerd.BackgroundHeader] != nil)
	}
	return resp, err
}

func socketFor(in *invocation.Invocation) workerd.Socket {
	switch {
	case in == nil:
		return workerd.FetchSocket
	case in.Entry.Event == invocation.EventAsset:
		return workerd.AssetSocket
	case in.Entry.Event == "" && in.Entry.Entrypoint == "":
		return workerd.AssetsThenShimSocket
	}
	return workerd.ShimSocket
}

// OpenSession implements pool.Process.
func (p *Process) OpenSession(
	ctx context.Context, in *invocation.Invocation, frames io.Reader, explain func() error, onReturn func(),
) (io.ReadCloser, error) {
	if err := p.AwaitGate(ctx); err != nil {
		return nil, err
	}
	description, _ := json.Marshal(in.Description())
	exchange, err := p.RPC.Begin(frames, "open", string(description))
	if errors.Is(err, rpc.ErrNotSent) {
		return nil, fmt.Errorf("%w: %w", relay.ErrNotSent, err)
	}
	if err != nil {
		return nil, err
	}
	exchange.Explain = explain
	exchange.OnReturn = func() {
		in.Responded(0, false)
		onReturn()
	}
	return exchange, nil
}

// Ping implements pool.Process.
func (p *Process) Ping(ctx context.Context) (pending int, err error) {
	status, err := p.Status(ctx)
	return status.Pending, err
}

// Freeze implements pool.Process.
func (p *Process) Freeze(ctx context.Context, plan freezer.Plan) (freezer.Cost, error) {
	return p.Process.Freeze(ctx, p.launcher.config.Freezer, plan)
}

// Serve implements pool.Process.
func (p *Process) Serve() {
	calls := p.launcher.config.Calls
	onRequest := func(w http.ResponseWriter, r *http.Request) { calls.Serve(p.caller, w, r) }
	onRPC := func(binding string, conn net.Conn, frames *bufio.Reader) {
		calls.ServeRPC(p.caller, binding, conn, frames)
	}
	p.ServeCalls(onRequest, onRPC, p.launcher.config.Log)
}

// Close implements pool.Process.
func (p *Process) Close(context.Context) {
	if p.assets != nil {
		p.assets.Release()
	}
}
