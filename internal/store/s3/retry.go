package s3

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/hearth-workers/hearth/internal/backoff"
)

const (
	// maxFailures is few, so that a server that is down is reported within seconds. One that asks for time gets it.
	maxFailures = 8
	// giveUpAfter is when no further try begins.
	giveUpAfter = 25 * time.Second

	// A try that makes no progress for its patience is given up. The patience doubles each time, up to maxPatience.
	firstPatience = 2 * time.Second
	maxPatience   = 8 * time.Second
	// listPatience is for a page of a listing, which takes a server longer.
	listPatience = 4 * time.Second
	// deletePatience is long because a delete has no condition. One that was given up could still
	// land, after its key has been written again.
	deletePatience = 15 * time.Second
	// slowestUpload, in bytes a second, adds to the patience for a body, whose progress the kernel's buffers hide.
	slowestUpload = 256 << 10
)

// answer is the outcome of one try.
type answer struct {
	// status is 0 if no answer came, and code is S3's name for a failure.
	status int
	code   string
	// err is nil for a success.
	err          error
	tag, writeID string
	body         []byte
}

func (a answer) absent() bool { return a.code == "NoSuchKey" }

// conflict reports whether a write's condition did not hold. Servers differ on that of If-Match for an absent key.
func (a answer) conflict() bool { return a.status == http.StatusPreconditionFailed || a.absent() }

// turnedAway reports whether the server did nothing, and asks to be tried later. A write that raced
// with another is among those, as the other may yet fail.
func (a answer) turnedAway() bool {
	return a.status == http.StatusTooManyRequests || a.code == "SlowDown" || a.code == "ConditionalRequestConflict" ||
		a.code == "OperationAborted"
}

// passing reports whether another try may fare better.
func (a answer) passing() bool {
	broken := a.status >= http.StatusInternalServerError && a.status != http.StatusNotImplemented
	return a.status == 0 || broken || a.turnedAway() || a.code == "RequestTimeout" || a.code == skewed
}

var errStalled = errors.New("the S3 server did not answer")

// try is one. It calls progress when some of its answer has come.
type try func(ctx context.Context, progress func()) answer

// retry returns the first answer that is no passing failure, or else the last. unsure is set if a
// try before that one may have been carried out.
func retry(ctx context.Context, patience time.Duration, bodySize int, once try) (last answer, unsure bool) {
	began := time.Now()
	var pause time.Duration
	for failures := 0; ; {
		last = tryWithin(ctx, patience+time.Duration(bodySize/slowestUpload)*time.Second, once)
		if !last.turnedAway() {
			failures++
		}
		if !last.passing() || failures == maxFailures || time.Since(began) > giveUpAfter {
			return last, unsure
		}
		unsure = unsure || !last.turnedAway()
		if errors.Is(last.err, errStalled) {
			patience = max(patience, min(2*patience, maxPatience))
		}
		pause = backoff.Brief.After(pause)
		select {
		// Up to half is left out at random, so that requests which failed together do not try again together.
		case <-time.After(pause - rand.N(pause/2)):
		case <-ctx.Done():
			if !errors.Is(last.err, ctx.Err()) {
				last.err = fmt.Errorf("%w, and then: %w", last.err, ctx.Err())
			}
			return last, unsure
		}
	}
}

func tryWithin(ctx context.Context, patience time.Duration, once try) answer {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(patience, func() { cancel(errStalled) })
	defer watchdog.Stop()
	a := once(ctx, func() { watchdog.Reset(patience) })
	if a.err != nil && errors.Is(context.Cause(ctx), errStalled) {
		return answer{err: fmt.Errorf("%w within %v", errStalled, patience)}
	}
	return a
}
