package bindings

import (
	"io"
	"net/http"

	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

// maxTraceBatch bounds what an instance sends at once. workerd's batches are far smaller.
const maxTraceBatch = 8 << 20

// passTraces takes the spans that workerd made for a Worker that has observability.traces.
func (c *Calls) passTraces(caller *invocation.Caller, r *http.Request) {
	batch, err := io.ReadAll(io.LimitReader(r.Body, maxTraceBatch))
	// An instance goes on tracing after the setting is turned off.
	w := c.Catalog.Snapshot().Workers.Get(string(caller.Worker))
	if err != nil || w == nil || w.TraceRate == 0 {
		return
	}
	c.Tracer.PassOn(batch, workerd.IsOwnSpan,
		"service.name", caller.Worker.Name(), "service.namespace", caller.Worker.Account(), "service.version", caller.Version)
}
