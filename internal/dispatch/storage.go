package dispatch

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
)

const (
	// splitLimit bounds a call's wait for its account's storage to be split into groups.
	splitLimit = 30 * time.Second
	// busyLimit bounds its wait for a storage Worker that has too many. It asks again after pauses that double up to maxBusyPause.
	busyLimit      = 20 * time.Second
	firstBusyPause = 100 * time.Millisecond
	maxBusyPause   = 2 * time.Second
)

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
	result, err := d.callPatiently(ctx, snapshot, call)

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

// callPatiently is callLive for a call that waits while it is refused. A Worker may make hundreds of
// calls to its storage at once, and expects to be slowed down by that and not to fail.
func (d *Dispatcher) callPatiently(ctx context.Context, snapshot *catalog.Snapshot, call *Call) (Result, error) {
	began := time.Now()
	for pause := firstBusyPause; ; pause = min(2*pause, maxBusyPause) {
		result, err := d.callLive(ctx, snapshot, call)
		if !errors.Is(err, fault.Overloaded) || time.Since(began) > busyLimit || !call.Request.Rewind() {
			return result, err
		}
		if account := call.Worker.Account(); d.config.Catalog.Snapshot().StageOf(account) != snapshot.StageOf(account) {
			return result, err
		}
		select {
		case <-time.After(pause/2 + rand.N(pause/2)):
		case <-ctx.Done():
			return result, err
		}
	}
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
