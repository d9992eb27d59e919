package cache

import (
	"context"
	"errors"
	"net/http"
	"time"
)

const (
	// waitForShared is how long a request waits for another's fetch before it makes its own.
	waitForShared = 30 * time.Second
	// maxWaits is for how many of its looks a request shares another's fetch. A response that varies,
	// or that is stale at once, may never satisfy it.
	maxWaits = 3
	// maxLooks bounds a request's tries while the URL's response keeps changing under it.
	maxLooks = 8
)

// forget deletes a URL's responses from this node and from its borrowers, and reports whether there were any.
func (c *Cache) forget(ctx context.Context, url id, ask *Ask) (found bool) {
	c.inFlight.invalidate(url)
	for _, variant := range c.disk.variantsOf(url) {
		c.disk.remove(name{url, variant})
		found = true
	}
	c.recallCopies(ctx, url, ask)
	return found
}

// answerAsOwner answers an Ask from this node's disk, or fills that.
func (c *Cache) answerAsOwner(ctx context.Context, w http.ResponseWriter, ask *Ask) error {
	url := idOf(ask)
	switch ask.Op {
	case Put:
		code := c.put(url, ask)
		c.recallCopies(ctx, url, ask)
		w.WriteHeader(code)
		return nil
	case Delete:
		if !c.forget(ctx, url, ask) {
			w.WriteHeader(http.StatusNotFound)
		}
		return nil
	case pull:
		return c.answerPull(w, ask, url)
	case recall:
		c.inFlight.invalidate(url)
		c.copies.drop(url)
		return nil
	}
	for look := range maxLooks {
		if err := c.get(ctx, w, ask, url, look); err != errLookAgain {
			return err
		}
	}
	return c.answerWithoutOwner(ctx, w, ask)
}

var errLookAgain = errors.New("what is stored for the URL has changed")

// get is the way of a Fetch or a Match. It returns errLookAgain, with nothing written, after it has
// waited for a shared fetch, or has found that what is stored is of no use.
func (c *Cache) get(ctx context.Context, w http.ResponseWriter, ask *Ask, url id, look int) error {
	now := time.Now()
	found := c.lookup(url, ask.Request.Header, now)
	defer found.close()
	switch usable := found != nil && !ask.Revalidate; {
	case found != nil && found.Slices != nil && ask.Op == Match:
		// Its slices may have to come from the origin, where the Cache API does not go.
		c.notFound(w)
		return nil
	case usable && found.within(now, 0):
		return c.respondStored(ctx, w, ask, found, hit)
	case usable && ask.Op == Fetch && found.within(now, found.WhileUpdating):
		c.refresh(ask, url)
		return c.respondStored(ctx, w, ask, found, updating)
	}

	if ask.Op == Fetch && (look >= maxWaits || c.uncacheable.has(url)) {
		// The response is probably for this request alone, so its range and conditions are kept.
		j := c.newJob(c.inFlight.beginAlone(url), ask, found)
		j.verbatim = found == nil
		return c.fetchAndRespond(ctx, w, j)
	}
	f, leads := c.inFlight.join(url)
	switch {
	case f == nil:
		return c.answerWithoutOwner(ctx, w, ask)
	case leads && c.hasNewerThan(found, url, ask.Request.Header):
		// Another fetch ended between the lookup and the join.
		f.finish()
		return errLookAgain
	case leads:
		return c.fetchAndRespond(ctx, w, c.newJob(f, ask, found))
	}
	return c.share(ctx, w, ask, f, found)
}

// share answers from another request's fetch as its body arrives. If that response does not suit,
// it waits for the fetch to end.
func (c *Cache) share(ctx context.Context, w http.ResponseWriter, ask *Ask, f *fetch, old *entry) error {
	alone := func() error { return c.fetchAndRespond(ctx, w, c.newJob(c.inFlight.beginAlone(f.url), ask, old)) }
	patience := time.After(waitForShared)
	for begun := f.begun; ; begun = nil {
		select {
		case <-begun:
		case <-f.done:
			return errLookAgain
		case <-ctx.Done():
			return ctx.Err()
		case <-patience:
			return alone()
		}
		r := f.filling.record
		suits := !ask.Revalidate && r.answers(ask.Request.Header) && r.within(time.Now(), 0) &&
			!f.isInvalidated() && !r.isPurged(c.config.Catalog.Snapshot())
		if !suits {
			continue
		}
		if f.filling.body.isStalled() {
			return alone()
		}
		isSeek := firstWanted(ask.Request.Header, f.filling.length) > f.filling.body.arrived()+sliceSize
		if isSeek && ask.Op == Fetch && r.offersSlices() && c.maySlice(f.url) {
			return alone()
		}
		return c.respondWhileFilling(ctx, w, ask, f.filling, hit)
	}
}

// hasNewerThan reports whether a response for the request is stored that is newer than old, which may be nil.
func (c *Cache) hasNewerThan(old *entry, url id, request http.Header) bool {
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
	own := ask.detached()
	c.fills.Go(func() {
		j := c.newJob(f, own, c.lookup(url, own.Request.Header, time.Now()))
		defer j.old.close()
		got := c.obtain(j)
		defer got.close()
		c.store(j, got)
	})
}
