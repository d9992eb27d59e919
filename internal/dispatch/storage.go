package dispatch

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
)

// splitLimit bounds a call's wait for its account's storage to be split into groups.
const splitLimit = 30 * time.Second

var errSplitting = &fault.Fault{
	Status:     http.StatusServiceUnavailable,
	Message:    "The account's storage is being upgraded. Try again shortly.",
	RetryAfter: time.Second,
}

// callStorage is Call for the storage Worker that has the call's resource.
func (d *Dispatcher) callStorage(ctx context.Context, call *Call) (Result, error) {
	account := call.Worker.Account()
	snapshot := d.config.Catalog.Snapshot()
	stage := snapshot.StageOf(account)
	if stage == catalog.Splitting {
		waiting, cancel := context.WithTimeout(ctx, splitLimit)
		defer cancel()
		snapshot = d.config.Catalog.AwaitSplit(waiting, account)
		if snapshot.StageOf(account) == catalog.Splitting {
			return Result{}, errSplitting
		}
	}
	if call.Resource != nil {
		call.Worker = snapshot.StorageFor(call.Resource)
	}
	result, err := d.callLive(ctx, snapshot, call)

	// The split may have begun while the call was on its way.
	neverRan := errors.Is(err, fault.NoCode) || errors.Is(err, fault.Overloaded)
	if stage != catalog.Unsplit || !neverRan {
		return result, err
	}
	snapshot = d.config.Catalog.CatchUp(ctx, snapshot.Number+1, catchUpTimeout)
	if snapshot.StageOf(account) == catalog.Unsplit || !call.Request.Rewind() {
		return result, err
	}
	call.Manifest = ""
	return d.callStorage(ctx, call)
}

// missedSplit reports whether a call is for a resource that its storage Worker has given up. The
// caller's catalog was behind, and callStorage will send it again.
func (d *Dispatcher) missedSplit(call *Call) bool {
	if call.Context == nil || !call.Worker.IsStorage() || !call.Context.Entry.IsKVOrD1() {
		return false
	}
	account := call.Worker.Account()
	return call.Worker == catalog.StorageOf(account) && d.config.Catalog.Snapshot().StageOf(account) == catalog.Split
}
