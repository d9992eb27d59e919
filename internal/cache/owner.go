package cache

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/hearth-workers/hearth/internal/httpx/jsonheader"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
)

const (
	// waitForShared is how long a request waits for another's fetch before it makes its own.
	waitForShared = 30 * time.Second
	// maxWaits is how many fetches a request waits for. A response that varies, or that is
	// stale at once, may never satisfy it.
	maxWaits = 3
)

// forget deletes a URL's responses from this node, and reports whether there were any.
func (c *Cache) forget(url id) (found bool) {
	c.inFlight.invalidate(url)
	for _, variant := range c.disk.variantsOf(url) {
		c.disk.remove(name{url, variant})
		found = true
	}
	return found
}

// answerAsOwner answers an Ask from this node's disk, or fills that.
func (c *Cache) answerAsOwner(ctx context.Context, w http.ResponseWriter, ask *Ask) error {
	url := idOf(ask)
	switch ask.Op {
	case Put:
		w.WriteHeader(c.put(url, ask))
		return nil
	case Delete:
		if !c.forget(url) {
			w.WriteHeader(http.StatusNotFound)
		}
		return nil
	case pull:
		return c.answerPull(w, ask, url)
	}
	for waits := 0; ; waits++ {
		if err := c.get(ctx, w, ask, url, waits); err != errLookAgain {
			return err
		}
	}
}

// answerPull gives a fresh response, with its record, to the URL's new owner.
func (c *Cache) answerPull(w http.ResponseWriter, ask *Ask, url id) error {
	found := c.lookup(url, ask.Request.Header, time.Now())
	defer found.close()
	if found == nil || !found.within(time.Now(), 0) {
		w.WriteHeader(http.StatusNotFound)
		return nil
	}
	w.Header().Set(recordHeader, jsonheader.Encode(found.record))
	w.Header().Set("Content-Length", strconv.FormatInt(found.size, 10))
	return broken(relay.Stream(w, io.NewSectionReader(found.body(), 0, found.size)))
}

var errLookAgain = errors.New("another request's fetch has ended")

// get is the way of a Fetch or a Match. It returns errLookAgain after it has waited for a shared fetch.
func (c *Cache) get(ctx context.Context, w http.ResponseWriter, ask *Ask, url id, waits int) error {
	now := time.Now()
	found := c.lookup(url, ask.Request.Header, now)
	defer found.close()
	switch usable := found != nil && !ask.Revalidate; {
	case usable && found.within(now, 0):
		return c.respondStored(w, ask.Request, found, hit)
	case usable && ask.Op == Fetch && found.within(now, found.WhileUpdating):
		c.refresh(ask, url)
		return c.respondStored(w, ask.Request, found, updating)
	}

	if ask.Op == Fetch && (waits >= maxWaits || c.uncacheable.Contains(url)) {
		// The response is probably for this request alone, so its range and conditions are kept.
		return c.fetchAndRespond(ctx, w, &job{
			fetch:    c.inFlight.beginAlone(url),
			ask:      ask,
			old:      found,
			verbatim: found == nil,
		})
	}
	f, leads := c.inFlight.join(url)
	switch {
	case f == nil && ask.Op == Match:
		c.notFound(w)
		return nil
	case f == nil:
		return c.pass(ctx, w, ask, bypass)
	case leads && c.hasNewerThan(found, url, ask.Request.Header):
		// Another fetch ended between the lookup and the join.
		f.finish()
		return errLookAgain
	case leads:
		return c.fetchAndRespond(ctx, w, &job{fetch: f, ask: ask, old: found})
	}

	select {
	case <-f.done:
		return errLookAgain
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(waitForShared):
		return c.fetchAndRespond(ctx, w, &job{fetch: c.inFlight.beginAlone(url), ask: ask, old: found})
	}
}

// hasNewerThan reports whether a response for the request is stored that is newer than old, which may be nil.
func (c *Cache) hasNewerThan(old *stored, url id, request http.Header) bool {
	found := c.lookup(url, request, time.Now())
	defer found.close()
	return found != nil && (old == nil || found.Born.After(old.Born))
}

// refresh fetches a URL again in the background, unless that is under way.
func (c *Cache) refresh(ask *Ask, url id) {
	f, leads := c.inFlight.join(url)
	if !leads {
		return
	}
	// The visitor's request is reused once its handler returns.
	own := *ask
	own.Request = &relay.Request{
		Method: http.MethodGet,
		Target: ask.Request.Target,
		Host:   ask.Request.Host,
		Header: ask.Request.Header.Clone(),
	}
	c.fills.Go(func() {
		j := &job{fetch: f, ask: &own, old: c.lookup(url, own.Request.Header, time.Now())}
		defer j.old.close()
		got := c.obtain(j)
		defer got.close()
		c.store(j, got)
	})
}
