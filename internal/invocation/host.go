package invocation

import (
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
)

// An object's code does not run in the context of the call that it serves, and much of it serves none:
// an alarm, a WebSocket's message, a timer. So a host's calls have no handle, and the host itself has terms.

const (
	// countWindow is the pause after which a host's subrequests are counted anew.
	countWindow = time.Second
	// maxNested bounds the calls that a host is answering and that objects have caused. It ends a cycle through an object.
	maxNested = 1000
)

var errTooNested = &fault.Fault{Status: http.StatusLoopDetected, Code: 1019, Message: fmt.Sprintf(
	"Subrequest depth limit exceeded: over %d calls that Durable Objects have caused are waiting in one host. Look for a cycle.",
	maxNested)}

// hostCount counts a host's subrequests. Each call that arrives starts the count anew, as it does in an object at Cloudflare.
type hostCount struct {
	subrequests int
	// calls is the most that were answered at once since then. Each brings its own allowance.
	calls       int
	since, last time.Time
}

// add counts a subrequest, and reports whether it is within the limit. The node does not see an alarm or a
// WebSocket's message arrive. So the count also starts anew after a pause, and in each countWindow with no call to answer.
func (h *hostCount) add(now time.Time, answering, limit int) bool {
	if now.Sub(h.last) > countWindow || answering == 0 && now.Sub(h.since) > countWindow {
		*h = hostCount{since: now}
	}
	h.last = now
	h.subrequests++
	h.calls = max(h.calls, answering, 1)
	return h.subrequests <= limit*h.calls
}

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

// chargeHostLocked returns a context that is as strict as the host's terms, and as each call that awaits its answer.
// The depth starts anew, or an object that calls Workers, which call it, would get deeper with each round.
func (c *Caller) chargeHostLocked(subrequests int) (*Invocation, error) {
	strictest := &Invocation{Context: Root(c.Worker), caller: c}
	strictest.FromHost = c.Worker
	var answering, nested int
	for _, in := range c.open {
		if in.phase == running && !in.responded {
			strictest.narrowTo(in)
			answering++
			if in.FromHost != "" {
				nested++
			}
		}
	}
	switch {
	case c.standing != nil:
		strictest.narrowTo(c.standing)
	case c.isUserWorker() && answering == 0:
		return nil, ErrNoContext
	}
	if subrequests == 0 {
		return strictest, nil
	}
	if nested > maxNested {
		return nil, errTooNested
	}
	if limit := strictest.Limits.Subrequests; limit != nil && !c.count.add(time.Now(), answering, *limit) {
		return strictest, ErrTooMany
	}
	return strictest, nil
}
