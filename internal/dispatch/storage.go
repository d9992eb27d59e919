package dispatch

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
)

const (
	// busyLimit bounds a call's wait for a storage Worker that has too many. It asks again after pauses that double up to maxBusyPause.
	busyLimit      = 20 * time.Second
	firstBusyPause = 100 * time.Millisecond
	maxBusyPause   = 2 * time.Second
)

// callStorage is Call for the storage Worker that has the call's resource. It waits while it is refused: a Worker
// may make hundreds of calls to its storage at once, and expects to be slowed down by that and not to fail.
func (d *Dispatcher) callStorage(ctx context.Context, call *Call) (Result, error) {
	if call.Resource != nil {
		call.Worker = catalog.StorageFor(call.Resource)
	}
	began := time.Now()
	for pause := firstBusyPause; ; pause = min(2*pause, maxBusyPause) {
		result, err := d.callLive(ctx, call)
		if !errors.Is(err, fault.Overloaded) || time.Since(began) > busyLimit || !call.Request.Rewind() {
			return result, err
		}
		select {
		case <-time.After(pause/2 + rand.N(pause/2)):
		case <-ctx.Done():
			return result, err
		}
	}
}
