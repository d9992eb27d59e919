package dispatch

import (
	"context"
	"errors"

	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
)

// maxResends bounds the further tries of a request that keeps finding its instance dead.
const maxResends = 3

// resend is for a call whose instance has failed it. A request that the instance never got is sent to the next.
// One that may have run is sent once more if it is a GET or a HEAD. After a kill for a limit, that is to a
// quarantine, where a culprit ends no other request. If the request was alone in the instance, it is the culprit.
func (d *Dispatcher) resend(ctx context.Context, call *Call, loan *pool.Loan, failure error) (result Result, _ error) {
	// cause is the failure of the try that may have run.
	var cause error
	for tries := 0; tries < maxResends && mayResend(ctx, call.Request, failure); tries++ {
		if !errors.Is(failure, relay.ErrNotSent) {
			if cause != nil || loan.WasAlone && isOverLimit(failure) {
				return Result{}, failure
			}
			cause = failure
		}
		acquire := d.config.Pool.Acquire
		if isOverLimit(cause) {
			acquire = d.config.Pool.AcquireForSuspect
		}
		var err error
		if loan, err = acquire(ctx, call.claim(admission.Insist)); err != nil {
			return Result{}, withNoInstance(cause)
		}
		if result, failure = d.invoke(ctx, call, loan); failure == nil {
			return result, nil
		}
	}
	if errors.Is(failure, relay.ErrNotSent) && ctx.Err() == nil {
		return Result{}, withNoInstance(cause)
	}
	return Result{}, failure
}

func isOverLimit(failure error) bool {
	return errors.Is(failure, fault.OverCPU) || errors.Is(failure, fault.OverMemory)
}

// withNoInstance is the error for a call that found no further instance to run in. It is too late to
// refuse the call, as the entry node may have sent more of the body than it keeps.
func withNoInstance(cause error) error {
	switch {
	case isOverLimit(cause):
		return cause
	case cause != nil:
		return fault.Lost
	}
	return fault.NoCode
}
