package dispatch

import (
	"bytes"
	"context"
	"encoding/json"
	"time"

	"github.com/hearth-workers/hearth/internal/invocation"
)

// noteTermsEvery spaces the catalog's changes for a user Worker whose limits or parameters differ from request to request.
const noteTermsEvery = 10 * time.Minute

// passOnTerms gives a user Worker's host the terms of a call from one of the Worker's handlers.
// The catalog has them before the call runs, which may set an alarm that another host will run.
func (d *Dispatcher) passOnTerms(ctx context.Context, call *Call, host *invocation.Caller) {
	if call.Worker.Namespace() == "" || !call.Context.Own || call.Context.FromHost == call.Worker {
		return
	}
	terms := call.Context.Terms
	host.SetTerms(terms)
	text, _ := json.Marshal(terms)
	old, noted := d.config.Catalog.Terms(call.Worker)
	if bytes.Equal(old, text) {
		return
	}
	if kept, ok := invocation.ParseTerms(call.Worker, old); ok && kept.SameWayOut(terms) && time.Since(noted) < noteTermsEvery {
		return
	}
	if err := d.config.Catalog.NoteTerms(ctx, call.Worker, text, noted); err != nil && ctx.Err() == nil {
		d.config.Log.Warn("cannot keep a user Worker's terms for its alarms", "worker", call.Worker, "error", err)
	}
}
