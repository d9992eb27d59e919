package cache

import (
	"context"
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
	old *entry
	// verbatim sends the request as it came, with its range and conditions.
	verbatim bool
	// slice is the index of the one to ask for, or wholeBody.
	slice int64
}

const wholeBody = -1

func (c *Cache) newJob(f *fetch, ask *Ask, old *entry) *job {
	j := &job{fetch: f, ask: ask, old: old, slice: wholeBody}
	switch {
	case !c.maySlice(f.url):
	case old != nil && old.Slices != nil:
		j.slice = firstWanted(ask.Request.Header, old.Slices.Size) / sliceSize
	case ask.Request.Header["Range"] != nil:
		j.slice = firstWanted(ask.Request.Header, 0) / sliceSize
	}
	return j
}

// unselective returns a GET for the same response, without the visitor's range and conditions.
func unselective(req *relay.Request) *relay.Request {
	whole := asGet(req)
	for _, name := range selective {
		delete(whole.Header, name)
	}
	return whole
}

// request asks for what can be stored, unless the stale response is still good.
func (j *job) request() *relay.Request {
	if j.verbatim {
		return j.ask.Request
	}
	req := unselective(j.ask.Request)
	req.InterimTo = j.ask.Request.InterimTo
	if j.slice != wholeBody {
		req.Header["Range"] = sliceRange(j.slice)
	}
	if j.old != nil {
		req.Header["If-None-Match"] = j.old.Header["Etag"]
		req.Header["If-Modified-Since"] = j.old.Header["Last-Modified"]
	}
	return req
}

// outcome is the kind of answer that a fetch got.
type outcome uint8

const (
	// cacheable is a response to be stored.
	cacheable outcome = iota
	// sliced is a response to be stored in slices. What came is one of them, or the whole, which is too large.
	sliced
	// uncacheable is a response for this visitor alone.
	uncacheable
	// unusable answers a range or a condition that the cache added, and can be neither stored nor passed on.
	unusable
	// pastTheEnd means that the body ends before the slice. That is one visitor's matter, and changes nothing for others.
	pastTheEnd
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
	// record is what to store the response under. For notModified it is the stale
	// response's next record, or nil if that may no longer be kept.
	record *record
	// body is set once the response is being copied to disk.
	body *spool

	// cancel ends the request, and timeout calls it.
	cancel  context.CancelFunc
	timeout *time.Timer
}

// beginObtaining returns the context for a request that goes on if its visitor leaves, as others may want it.
func (c *Cache) beginObtaining() (context.Context, *obtained) {
	ctx, cancel := context.WithCancel(c.life)
	return ctx, &obtained{cancel: cancel, timeout: time.AfterFunc(headTimeout, cancel)}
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

// obtain asks the URL's earlier owners, and then the origin.
func (c *Cache) obtain(j *job) *obtained {
	ctx, got := c.beginObtaining()
	if j.old == nil && !j.verbatim && !j.ask.Revalidate {
		got.resp, got.record = c.pullEarlier(ctx, j.ask)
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
	// A purge that commits after this moment applies to the response.
	snapshot := c.config.Catalog.Snapshot()
	asked := time.Now()
	got.resp, got.err = c.config.Origins.Do(ctx, j.ask.Origin, j.request())
	now := time.Now()
	recordAs := func(code int, header http.Header) {
		got.record, got.status = newRecord(j.ask, snapshot, code, header, asked, now)
	}

	originFailed := got.err != nil || got.resp.Status >= http.StatusInternalServerError
	switch {
	case originFailed && j.old != nil && j.old.within(now, max(j.old.IfError, j.old.WhileUpdating)):
		got.outcome = staleInstead
	case got.err != nil:
		got.outcome = failed
	case j.old != nil && got.resp.Status == http.StatusNotModified:
		got.outcome = unusable
		if j.old.isConfirmedBy(got.resp.Header) {
			got.outcome = notModified
			recordAs(j.old.Status, j.old.refreshed(got.resp.Header))
		}
	case !j.verbatim && j.slice != wholeBody && got.resp.Status == http.StatusPartialContent:
		recordAs(http.StatusOK, got.resp.Header)
		got.outcome = judgeSlice(j, got)
	case !j.verbatim && j.slice != wholeBody && got.resp.Status == http.StatusRequestedRangeNotSatisfiable:
		got.outcome = pastTheEnd
	default:
		recordAs(got.resp.Status, got.resp.Header)
		got.outcome = c.judgeWhole(j, got)
		if got.resp.Status == http.StatusPartialContent {
			got.status = bypass
		}
	}
	if j.old != nil && got.status == miss {
		got.status = expired
	}
}

func judgeSlice(j *job, got *obtained) outcome {
	size, isSlice := sizeOfWhole(got.resp, j.slice)
	switch {
	case !isSlice || got.record == nil:
		return unusable
	case size <= sliceSize:
		return cacheable
	case !hasStrongValidator(http.Header(got.record.Header)):
		return unusable
	}
	got.record.Slices = newSlicing(size)
	return sliced
}

func (c *Cache) judgeWhole(j *job, got *obtained) outcome {
	length := got.resp.Length
	isHead := j.verbatim && j.ask.Request.Method == http.MethodHead
	switch {
	case got.record == nil:
		return uncacheable
	case length <= c.disk.maxBody() && !isHead:
		return cacheable
	case length <= c.disk.maxShare() && !isHead && j.slice == wholeBody && got.record.offersSlices() && c.maySlice(j.url):
		got.record.Slices = newSlicing(length)
		return sliced
	}
	got.status = bypass
	return uncacheable
}

func (c *Cache) respondFetched(visitor context.Context, w http.ResponseWriter, j *job, got *obtained) error {
	switch got.outcome {
	case cacheable:
		return c.respondWhileFilling(visitor, w, j.ask, j.filling, got.status)
	case sliced:
		return c.respondInSlices(visitor, w, j.ask, got.record, got.status)
	case uncacheable:
		// Nobody else wants this response, so it lasts as long as its visitor does.
		got.timeout.Stop()
		defer context.AfterFunc(visitor, got.cancel)()
		return c.relay(w, got.resp, got.status)
	case unusable:
		return errLookAgain
	case pastTheEnd:
		got.closeResponse()
		return c.pass(visitor, w, j.ask, bypass)
	case notModified:
		confirmed := &entry{record: got.record, size: j.old.size, small: j.old.small, file: j.old.file}
		return c.respondStored(visitor, w, j.ask, confirmed, revalidated)
	case staleInstead:
		return c.respondStored(visitor, w, j.ask, j.old, stale)
	case absent:
		c.notFound(w)
		return nil
	}
	return got.err
}
