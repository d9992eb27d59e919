package cache

import (
	"context"
	"io"
	"math"
	"net/http"
	"time"

	"github.com/hearth-workers/hearth/internal/httpx/relay"
)

// A fetch has three steps: obtain gets a response and says what kind it is, store brings the
// disk up to date with it, and respondFetched answers the visitor. A refresh has no third step.

// job is a fetch, with what it is for.
type job struct {
	*fetch
	ask *Ask
	// old is the stale response, or nil.
	old *stored
	// verbatim sends the request as it came, with its range and conditions.
	verbatim bool
}

// request asks for the whole response, unless the stale one is still good.
func (j *job) request() *relay.Request {
	req := j.ask.Request
	if j.verbatim {
		return req
	}
	whole := &relay.Request{Method: http.MethodGet, Target: req.Target, Host: req.Host, Header: req.Header.Clone()}
	for _, name := range selective {
		delete(whole.Header, name)
	}
	if j.old != nil {
		whole.Header["If-None-Match"] = j.old.Header["Etag"]
		whole.Header["If-Modified-Since"] = j.old.Header["Last-Modified"]
	}
	return whole
}

// outcome is the kind of answer that a fetch got.
type outcome uint8

const (
	// cacheable is a response to be stored.
	cacheable outcome = iota
	// uncacheable is a response for this visitor alone.
	uncacheable
	// notModified means that the origin has confirmed the stale response.
	notModified
	// staleInstead means that the origin failed, and the stale response may stand in.
	staleInstead
	// failed means that the origin did not answer, and nothing can stand in.
	failed
	// absent means that a Match found the URL with no earlier owner either.
	absent
)

// obtained is what a fetch got.
type obtained struct {
	outcome outcome
	status  status
	// err is set for failed, and resp whenever there was a response.
	err  error
	resp *relay.Response
	// record is what to store a cacheable response under. For notModified it is the stale
	// response's next record, or nil if that may no longer be kept.
	record *record
	// body is set once a cacheable response is being copied to disk.
	body *spool

	// cancel ends the request, and timeout calls it.
	cancel  context.CancelFunc
	timeout *time.Timer
}

// close is called when the visitor is done. A body that is being stored goes on by itself.
func (o *obtained) close() {
	if o.body != nil {
		o.body.leave()
	} else {
		o.closeResponse()
	}
}

func (o *obtained) closeResponse() {
	if o.resp != nil {
		o.resp.Close()
	}
	o.timeout.Stop()
	o.cancel()
}

func (c *Cache) fetchAndRespond(visitor context.Context, w http.ResponseWriter, j *job) error {
	got := c.obtain(j)
	defer got.close()
	c.store(j, got)
	return c.respondFetched(visitor, w, j, got)
}

// obtain asks the URL's earlier owners, and then the origin. It goes on if the visitor leaves,
// as other requests may be waiting for it.
func (c *Cache) obtain(j *job) *obtained {
	ctx, cancel := context.WithCancel(c.life)
	got := &obtained{cancel: cancel, timeout: time.AfterFunc(headTimeout, cancel)}
	if j.old == nil && !j.verbatim && !j.ask.Revalidate {
		got.resp, got.record = c.pullEarlier(ctx, *j.ask)
	}
	switch {
	case got.resp != nil:
		got.outcome = cacheable
		got.status = hit
	case j.ask.Op == Match:
		got.outcome = absent
	default:
		c.askOrigin(ctx, j, got)
	}
	return got
}

func (c *Cache) askOrigin(ctx context.Context, j *job, got *obtained) {
	req := j.request()
	// A purge that commits after this moment applies to the response.
	number := c.config.Catalog.Snapshot().Number
	asked := time.Now()
	got.resp, got.err = c.config.Origins.Do(ctx, j.ask.Origin, req)
	now := time.Now()

	originFailed := got.err != nil || got.resp.Status >= http.StatusInternalServerError
	switch {
	case originFailed && j.old != nil && j.old.within(now, max(j.old.IfError, j.old.WhileUpdating)):
		got.outcome = staleInstead
		return
	case got.err != nil:
		got.outcome = failed
		return
	case j.old != nil && got.resp.Status == http.StatusNotModified:
		got.outcome = notModified
		got.record, _ = newRecord(j.ask, number, j.old.Status, j.old.refreshed(got.resp.Header), asked, now)
		return
	}

	got.record, got.status = newRecord(j.ask, number, got.resp.Status, got.resp.Header, asked, now)
	switch {
	case got.record == nil:
		got.outcome = uncacheable
	case got.resp.Length > c.disk.maxBody() || req.Method == http.MethodHead:
		got.outcome = uncacheable
		got.status = bypass
	case j.old != nil:
		got.outcome = cacheable
		got.status = expired
	default:
		got.outcome = cacheable
	}
}

// store brings the disk up to date, and finishes the fetch. For a cacheable response both
// happen in the background, once its body has arrived.
func (c *Cache) store(j *job, got *obtained) {
	if got.outcome == cacheable {
		if c.beginFill(j, got) {
			return
		}
		got.outcome = uncacheable // The disk is failing.
	}
	defer j.finish()
	switch got.outcome {
	case uncacheable:
		c.uncacheable.Add(j.url, struct{}{})
		// An error says nothing about whether the stale response is still the page.
		if j.old != nil && got.resp.Status < http.StatusInternalServerError {
			c.disk.remove(j.old.name)
		}
	case notModified:
		kept := got.record != nil && j.unlessInvalidated(func() { c.disk.update(j.old.entry, got.record) })
		if !kept {
			c.disk.remove(j.old.name)
			got.record = j.old.record
		}
	}
}

// beginFill starts to copy the response's body to disk. It reports false if no file can be made.
func (c *Cache) beginFill(j *job, got *obtained) bool {
	body, err := c.disk.newSpool(got.closeResponse)
	if err != nil {
		return false
	}
	got.body = body
	got.timeout.Reset(fillTimeout)
	c.uncacheable.Remove(j.url)
	commit := func(size int64, checksum uint32) {
		j.unlessInvalidated(func() { _ = c.disk.commit(body.file, j.url, got.record, size, checksum) })
	}
	c.fills.Go(func() {
		defer j.finish()
		// A body that turns out too large goes on to its visitor, at that one's pace.
		defer got.timeout.Stop()
		body.copy(got.resp, c.disk.maxBody(), commit)
	})
	return true
}

func (c *Cache) respondFetched(visitor context.Context, w http.ResponseWriter, j *job, got *obtained) error {
	req := j.ask.Request
	switch got.outcome {
	case cacheable:
		return c.respondWhileFilling(w, req, got)
	case uncacheable:
		// Nobody else wants this response, so it lasts as long as its visitor does.
		got.timeout.Stop()
		defer context.AfterFunc(visitor, got.cancel)()
		return c.relay(w, got.resp, got.status)
	case notModified:
		return c.respond(w, req, got.record, j.old.body(), j.old.size, revalidated)
	case staleInstead:
		return c.respondStored(w, req, j.old, stale)
	case absent:
		c.notFound(w)
		return nil
	}
	return got.err
}

func (c *Cache) respondWhileFilling(w http.ResponseWriter, req *relay.Request, got *obtained) error {
	if got.resp.Length >= 0 {
		return c.respond(w, req, got.record, got.body, got.resp.Length, got.status)
	}
	// Without a length no range can be cut, so the visitor gets the whole body.
	c.writeHead(w, got.record, got.status)
	relay.WriteHeader(w, got.record.Status)
	if req.Method == http.MethodHead {
		return nil
	}
	return broken(relay.Stream(w, io.NewSectionReader(got.body, 0, math.MaxInt64)))
}
