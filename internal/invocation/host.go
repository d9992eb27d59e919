package invocation

import (
	"encoding/json"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// An object's code does not run in the context of the call that it serves, and much of it serves none:
// an alarm, a WebSocket's message, a timer. So a host's calls have no handle, and the host itself has terms.

// standingWindow is the time for which the subrequests of such work are counted together.
const standingWindow = time.Second

// ParseTerms reads a Worker's terms as the catalog keeps them. Those that came from another account, with a backup, are no good.
func ParseTerms(worker catalog.WorkerKey, text []byte) (terms Terms, ok bool) {
	err := json.Unmarshal(text, &terms)
	return terms, err == nil && (terms.Outbound == nil || terms.Outbound.Worker.Account() == worker.Account())
}

// SameWayOut reports whether two terms differ at most in their limits, and in the outbound Worker's parameters.
func (t Terms) SameWayOut(other Terms) bool {
	if t.Outbound == nil || other.Outbound == nil {
		return t.Untrusted == other.Untrusted && t.Outbound == other.Outbound
	}
	return t.Untrusted == other.Untrusted && t.Outbound.Worker == other.Outbound.Worker && t.Outbound.Entrypoint == other.Outbound.Entrypoint
}

// SetTerms gives a user Worker's host the terms that it runs on.
func (c *Caller) SetTerms(terms Terms) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.standing == nil {
		c.standing = &Invocation{Context: Root(c.Worker), caller: c}
	}
	c.standing.Terms = terms
	c.standing.Limits = terms.Limits.Within(c.limits)
}

// chargeHostLocked charges the calls that await their answer, or else the host's work outside any call.
// The depth starts anew, or an object that calls Workers, which call it, would get deeper with each round.
func (c *Caller) chargeHostLocked(subrequests int) (*Invocation, error) {
	strictest := &Invocation{Context: Root(c.Worker), caller: c}
	strictest.FromHost = c.Worker
	found := false
	for _, in := range c.open {
		if in.phase != running || in.responded {
			continue
		}
		if err := in.chargeLocked(subrequests); err != nil {
			return nil, err
		}
		strictest.narrowTo(in)
		found = true
	}
	switch {
	case c.standing == nil && c.isUserWorker() && !found:
		return nil, ErrNoContext
	case c.standing == nil:
		return strictest, nil
	}
	strictest.narrowTo(c.standing)
	if found {
		return strictest, nil
	}
	if time.Since(c.standingSince) > standingWindow {
		c.standingSince = time.Now()
		c.standing.subrequests = 0
	}
	return strictest, c.standing.chargeLocked(subrequests)
}
