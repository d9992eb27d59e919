// Package retry sends a request to a store's server as often as it takes, and says whether it may have been carried out twice.
package retry

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/hearth-workers/hearth/internal/backoff"
)

// A try that makes no progress for its patience is given up. The patience doubles each time, up to maxPatience.
const (
	// Patience is for a read or a write.
	Patience = 2 * time.Second
	// ListPatience is for a page of a listing, which takes a server longer.
	ListPatience = 4 * time.Second
	// DeletePatience is long because a delete has no condition. One that was given up could still
	// land, after its key has been written again.
	DeletePatience = 15 * time.Second

	maxPatience = 8 * time.Second
)

const (
	// maxFailures is few, so that a server that is down is reported within seconds. One that asks for time gets it.
	maxFailures = 8
	// giveUpAfter is when no further try begins.
	giveUpAfter = 25 * time.Second
	// slowestUpload, in bytes a second, adds to the patience for a body, whose progress the kernel's buffers hide.
	slowestUpload = 256 << 10
)

// Ending is how a try ended.
type Ending uint8

const (
	// Answered means that another try would fare no better. The answer may be a refusal.
	Answered Ending = iota
	// TurnedAway means that the server did nothing, and asks to be tried later.
	TurnedAway
	// Unsent means that the request never left, as there was no connection.
	Unsent
	// Unknown means that the request may have been carried out.
	Unknown
)

// Try sends the request once. It calls progress whenever some of the answer has come.
type Try func(ctx context.Context, progress func()) (Ending, error)

// ErrStalled is the cause with which a try's context ends when the try is given up.
var ErrStalled = errors.New("the store's server did not answer")

// Do returns the error of the first try that is Answered, or else of the last. unsure is set if a
// try before that one may have been carried out.
func Do(ctx context.Context, patience time.Duration, bodySize int, try Try) (unsure bool, _ error) {
	began := time.Now()
	var pause time.Duration
	for failures := 0; ; {
		ending, err := tryWithin(ctx, patience+time.Duration(bodySize/slowestUpload)*time.Second, try)
		if ending != TurnedAway {
			failures++
		}
		if ending == Answered || failures == maxFailures || time.Since(began) > giveUpAfter {
			return unsure, err
		}
		unsure = unsure || ending == Unknown
		if errors.Is(err, ErrStalled) {
			patience = max(patience, min(2*patience, maxPatience))
		}
		pause = backoff.Brief.After(pause)
		select {
		// Up to half is left out at random, so that requests which failed together do not try again together.
		case <-time.After(pause - rand.N(pause/2)):
		case <-ctx.Done():
			if !errors.Is(err, ctx.Err()) {
				err = fmt.Errorf("%w, and then: %w", err, ctx.Err())
			}
			return unsure, err
		}
	}
}

func tryWithin(ctx context.Context, patience time.Duration, try Try) (Ending, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(patience, func() { cancel(ErrStalled) })
	defer watchdog.Stop()
	ending, err := try(ctx, func() { watchdog.Reset(patience) })
	if ending != Answered && errors.Is(context.Cause(ctx), ErrStalled) {
		err = fmt.Errorf("%w within %v", ErrStalled, patience)
	}
	return ending, err
}
