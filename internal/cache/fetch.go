package cache

import (
	"context"
	"io"
	"math"
	"net/http"
	"time"

	"github.com/hearth-workers/hearth/internal/httpx/jsonheader"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
)

// job is a fetch for the cache.
type job struct {
	ask    *Ask
	url    id
	flight *flight
	land   func()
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
		whole.Header["If-None-Match"], whole.Header["If-Modified-Since"] = j.old.Header["Etag"], j.old.Header["Last-Modified"]
	}
	return whole
}

// fetch gets a response from an earlier owner or from the origin, stores it if
// it may, and lands the flight. w is nil for a refresh.
func (c *Cache) fetch(visitor context.Context, w http.ResponseWriter, j *job) error {
	ctx, cancel := context.WithCancel(c.life)
	deadline := time.AfterFunc(headTimeout, cancel)
	end := func() {
		j.land()
		deadline.Stop()
		cancel()
	}
	spooling := false
	defer func() {
		if !spooling {
			end()
		}
	}()
	resp, r, s, err := c.obtain(ctx, j)
	failed := err != nil || resp != nil && resp.Status >= http.StatusInternalServerError
	useOld := j.old != nil && (s == revalidated || failed && j.old.within(time.Now(), max(j.old.IfError, j.old.WhileUpdating)))
	if resp != nil && (useOld || w == nil && r == nil) {
		resp.Close()
	}
	switch {
	case useOld && s == revalidated:
		if r == nil || j.flight.void.Load() {
			c.disk.remove(j.old.name)
			r = j.old.record
		} else {
			c.disk.update(j.old.entry, r)
		}
		if j.land(); w == nil {
			return nil
		}
		return c.respond(w, j.ask.Request, r, j.old.body(), j.old.size, s)
	case w == nil && (useOld || r == nil):
		if !failed && j.old != nil {
			c.disk.remove(j.old.name)
		}
		return nil
	case useOld:
		j.land()
		return c.respondStored(w, j.ask.Request, j.old, stale)
	case err != nil:
		return err
	case resp == nil:
		c.notFound(w)
		return nil
	}

	var body *spool
	if r != nil {
		body, _ = c.disk.newSpool(func() { resp.Close(); end() })
	}
	if body == nil {
		if c.passes.Add(j.url, struct{}{}); j.old != nil && !failed {
			c.disk.remove(j.old.name)
		}
		if j.land(); w == nil {
			resp.Close()
			return nil
		}
		deadline.Stop()
		defer context.AfterFunc(visitor, cancel)()
		return c.relay(w, resp, s)
	}
	spooling = true
	defer body.leave()
	deadline.Reset(fillTimeout)
	c.fills.Go(func() {
		defer j.land()
		defer deadline.Stop()
		c.passes.Remove(j.url)
		body.copy(resp, c.disk.maxBody(), func(size int64, checksum uint32) {
			if !j.flight.void.Load() {
				_ = c.disk.commit(body.file, j.url, r, size, checksum)
			}
		})
	})
	switch {
	case w == nil:
		return nil
	case resp.Length >= 0:
		return c.respond(w, j.ask.Request, r, body, resp.Length, s)
	}
	c.writeHead(w, r, s)
	if relay.WriteHeader(w, r.Status); j.ask.Request.Method == http.MethodHead {
		return nil
	}
	return broken(relay.Stream(w, io.NewSectionReader(body, 0, math.MaxInt64)))
}

// obtain returns a response, the record to store it under or nil, and its
// status. For a Match that no earlier owner has, there is no response.
func (c *Cache) obtain(ctx context.Context, j *job) (*relay.Response, *record, status, error) {
	if j.old == nil && !j.verbatim && !j.ask.Revalidate {
		if resp, r := c.pullEarlier(ctx, *j.ask); resp != nil {
			return resp, r, hit, nil
		}
	}
	if j.ask.Op == Match {
		return nil, nil, miss, nil
	}
	req, number, asked := j.request(), c.Catalog.Snapshot().Number, time.Now()
	resp, err := c.Origins.Do(ctx, j.ask.Origin, req)
	if err != nil {
		return nil, nil, miss, err
	}
	if j.old != nil && resp.Status == http.StatusNotModified {
		r, _ := judge(j.ask, number, j.old.Status, j.old.refreshed(resp.Header), asked, time.Now())
		return resp, r, revalidated, nil
	}
	r, s := judge(j.ask, number, resp.Status, resp.Header, asked, time.Now())
	switch {
	case r != nil && (resp.Length > c.disk.maxBody() || req.Method == http.MethodHead):
		r, s = nil, bypass
	case r != nil && j.old != nil:
		s = expired
	}
	return resp, r, s, nil
}

// pullEarlier asks those who may have owned the URL before.
func (c *Cache) pullEarlier(ctx context.Context, ask Ask) (*relay.Response, *record) {
	ask.Op, ask.Catalog = pull, c.Catalog.Snapshot().Number
	ask.Request = &relay.Request{Method: http.MethodGet, Target: ask.Request.Target, Host: ask.Request.Host, Header: ask.Request.Header}
	for _, p := range c.holders(&ask, time.Since(c.started) < joinedFor) {
		if p.Self {
			continue
		}
		ctx, cancel := context.WithCancel(ctx)
		slow := time.AfterFunc(peerTimeout, cancel)
		resp, err := c.send(ctx, p, &ask)
		if slow.Stop(); err != nil {
			cancel()
			continue
		}
		resp.OnClose = cancel
		r := new(record)
		if jsonheader.Decode(resp.Header.Get(recordHeader), r) == nil && resp.Length <= c.disk.maxBody() {
			c.pulls.Inc()
			resp.Status, resp.Header = r.Status, http.Header(r.Header).Clone()
			return resp, r
		}
		resp.Close()
	}
	return nil, nil
}
