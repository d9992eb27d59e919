// Package ratelimit keeps the counts of rate limit bindings. Each namespace has a home in each data center,
// which has its counts in memory.
package ratelimit

import (
	"context"
	"errors"
	"time"

	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/homes"
)

// patience is how long a call waits for the home.
const patience = time.Second

var takeMethod = peer.Method[Use, bool]("rate-limit")

// ErrBadPeriod refuses a period that Cloudflare does not have either.
var ErrBadPeriod = errors.New("a rate limit's period is 10 or 60 seconds")

// Limiter is a node's part in all rate limits.
type Limiter struct {
	homes   *homes.Homes
	windows windows
}

// New returns a Limiter that answers its peers.
func New(cluster *peer.Cluster, h *homes.Homes) *Limiter {
	l := &Limiter{homes: h}
	takeMethod.Handle(cluster, func(_ context.Context, use Use) (bool, error) { return l.windows.take(time.Now(), use), nil })
	return l
}

// Take reports whether a use is within its limit. While the home does not answer, this node counts by itself:
// a limit that is too lenient for a moment does less harm than a failed request.
func (l *Limiter) Take(ctx context.Context, use Use) (bool, error) {
	if use.Period != 10 && use.Period != 60 {
		return false, ErrBadPeriod
	}
	if home := l.homes.Now().Workers.Home(use.Account+"/"+use.Namespace, homes.Serving); !home.Self {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		if isWithin, err := takeMethod.Call(ctx, home, use); err == nil {
			return isWithin, nil
		}
	}
	return l.windows.take(time.Now(), use), nil
}
