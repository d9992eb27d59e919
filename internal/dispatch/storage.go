package dispatch

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/invocation"
)

// When an account has no more space, its storage Workers go on committing, since a delete is a write too.
// What would add data is refused on its way in, by the host's own node, with words that say why.

// checkSpace refuses a call that would add data to a full account.
func (d *Dispatcher) checkSpace(call *Call) error {
	if !call.Host || !call.Worker.IsStorage() || call.Context == nil {
		return nil
	}
	req := call.Request
	refusedAt := catalog.TwiceOver
	switch entrypoint := call.Context.Entry.Entrypoint; {
	case entrypoint == "KV" && req.Method == http.MethodPut:
		// A stream may turn out to be large.
		if req.Body.MayExceed(invocation.MaxInlineKV) {
			refusedAt = catalog.Over
		}
	case entrypoint == invocation.KVBatch && req.Method == http.MethodPut:
	case entrypoint == "Queue" && invocation.IsSend(req.Target):
	case entrypoint == "DatabaseAdmin" && strings.HasSuffix(req.Target, "/load"):
	default:
		return nil
	}
	if space := d.config.SpaceOf(call.Worker.Account()); space.Fullness >= refusedAt {
		return &fault.Fault{Status: http.StatusForbidden, Message: space.Refusal}
	}
	return nil
}

// queryProps adds to the props of a call to D1 what js/database.ts needs: whose rows they are, and whether it may grow.
func (d *Dispatcher) queryProps(call *Call) json.RawMessage {
	props := struct {
		Database string            `json:"database"`
		Meter    catalog.WorkerKey `json:"meter"`
		Refusal  string            `json:"refusal,omitempty"`
	}{Database: call.Context.Entry.StoredName(), Meter: cmp.Or(call.Context.Meter, call.Worker)}
	if space := d.config.SpaceOf(call.Worker.Account()); space.Fullness >= catalog.TwiceOver {
		props.Refusal = space.Refusal
	}
	text, _ := json.Marshal(props)
	return text
}

// opening returns the call that opens a KV namespace or a database. Its answer is the bytes that are in use there.
func opening(r *catalog.Resource) *Call {
	entry := invocation.StorageEntry(r)
	entry.Entrypoint = "Opener"
	c := invocation.Stored(catalog.StorageFor(r), entry)
	// It is no request of a Worker's, and so is not counted.
	c.Own = true
	return &Call{
		Ref:      catalog.Ref{Worker: catalog.StorageFor(r)},
		Resource: r,
		Context:  &c,
		Scheme:   "http",
		Request:  &relay.Request{Method: http.MethodGet, Target: "/", Host: "hearth"},
	}
}

// SizeOf asks a KV namespace or a database how many bytes of its file are in use.
func (d *Dispatcher) SizeOf(ctx context.Context, r *catalog.Resource) (size int64, _ error) {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	result, err := d.Call(ctx, opening(r))
	if err != nil {
		return 0, err
	}
	defer result.Close()
	err = json.NewDecoder(result).Decode(&size)
	return size, err
}
