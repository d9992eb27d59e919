package bindings

import (
	"context"
	"net/http"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/dispatch"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/kvcache"
)

// kv answers a call to a KV namespace, from this node's cache if it can. An error means that nothing was written.
func (c *Calls) kv(to callee, w http.ResponseWriter, r *http.Request) error {
	fetch := c.fetchFromKV(to)
	to.context.Entry.Entrypoint = invocation.KVBatch
	source := kvcache.Source{Single: fetch, Batch: c.fetchFromKV(to)}
	req := relay.From(r)
	if served, err := c.KV.Serve(r.Context(), w, to.resource.ID, req, source); served || err != nil {
		return err
	}
	resp, err := fetch(r.Context(), req)
	c.KV.Answered(to.resource.ID, req, resp)
	if err != nil {
		return err
	}
	if (dispatch.Result{Response: resp}).Pass(w) != nil {
		panic(http.ErrAbortHandler)
	}
	return nil
}

func (c *Calls) fetchFromKV(to callee) kvcache.Fetch {
	return func(ctx context.Context, req *relay.Request) (*relay.Response, error) {
		began := time.Now()
		result, err := c.Dispatcher.Call(ctx, &dispatch.Call{
			Ref:      catalog.Ref{Worker: to.worker},
			Resource: to.resource,
			Context:  new(to.context),
			Request:  req,
			Scheme:   "http",
		})
		to.noteIfCold(&result, began)
		return result.Response, err
	}
}
