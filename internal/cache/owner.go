package cache

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth-workers/hearth/internal/httpx/jsonheader"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
)

const (
	// shareFor is how long a request waits for another's fetch before it makes its own.
	shareFor = 30 * time.Second
	// headTimeout and fillTimeout bound a fetch that is shared: it outlives the request that began it.
	headTimeout = 100 * time.Second
	fillTimeout = 15 * time.Minute
	// joinedFor is how long after it joins a node asks the next in the ranking before the origin.
	joinedFor = 6 * time.Hour
	// maxFlights bounds the fetches that are shared. Past it a miss is not stored.
	maxFlights = 4096
)

// flight is a fetch that other requests for its URL wait for.
type flight struct {
	done chan struct{}
	// void is set if the URL was changed or deleted meanwhile, so the response must not be stored.
	void atomic.Bool
}

// board returns the URL's flight, or makes the caller lead one and returns how to end it.
func (c *Cache) board(url id) (f *flight, land func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if f = c.flights[url]; f != nil || len(c.flights) >= maxFlights {
		return f, nil
	}
	f = &flight{done: make(chan struct{})}
	c.flights[url] = f
	return f, sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.flights, url)
		close(f.done)
	})
}

func (c *Cache) forget(url id) (found bool) {
	c.mu.Lock()
	if f := c.flights[url]; f != nil {
		f.void.Store(true)
	}
	c.mu.Unlock()
	for _, variant := range c.disk.variantsOf(url) {
		c.disk.remove(name{url, variant})
		found = true
	}
	return found
}

// own answers an Ask as the URL's owner.
func (c *Cache) own(ctx context.Context, w http.ResponseWriter, ask *Ask) error {
	url := idOf(ask)
	switch ask.Op {
	case Put:
		w.WriteHeader(c.put(url, ask))
	case Delete:
		if !c.forget(url) {
			w.WriteHeader(http.StatusNotFound)
		}
	case pull:
		found := c.lookup(url, ask.Request.Header, time.Now())
		defer found.close()
		if found == nil || !found.within(time.Now(), 0) {
			w.WriteHeader(http.StatusNotFound)
			return nil
		}
		w.Header().Set(recordHeader, jsonheader.Encode(found.record))
		w.Header().Set("Content-Length", strconv.FormatInt(found.size, 10))
		return broken(relay.Stream(w, io.NewSectionReader(found.body(), 0, found.size)))
	default:
		for waits := 0; ; waits++ {
			if again, err := c.get(ctx, w, ask, url, waits); !again {
				return err
			}
		}
	}
	return nil
}

// get is the way of a Fetch or a Match. It asks to run again after it has waited for a flight.
func (c *Cache) get(ctx context.Context, w http.ResponseWriter, ask *Ask, url id, waits int) (again bool, _ error) {
	req, now := ask.Request, time.Now()
	found := c.lookup(url, req.Header, now)
	defer found.close()
	switch usable := found != nil && !ask.Revalidate; {
	case usable && found.within(now, 0):
		return false, c.respondStored(w, req, found, hit)
	case usable && ask.Op == Fetch && found.within(now, found.WhileUpdating):
		c.refresh(ask, url)
		return false, c.respondStored(w, req, found, updating)
	}
	// A response that varies, or is stale at once, may never satisfy those who wait.
	if ask.Op == Fetch && (waits >= 3 || c.passes.Contains(url)) {
		return false, c.fetch(ctx, w, &job{ask: ask, url: url, flight: new(flight), land: func() {}, old: found, verbatim: found == nil})
	}
	f, land := c.board(url)
	switch {
	case f == nil && ask.Op == Match:
		c.notFound(w)
		return false, nil
	case f == nil:
		return false, c.pass(ctx, w, ask, bypass)
	case land == nil:
		select {
		case <-f.done:
			return true, nil
		case <-ctx.Done():
			return false, ctx.Err()
		case <-time.After(shareFor):
			f, land = new(flight), func() {}
		}
	default:
		// A flight may have landed between the lookup and the boarding.
		if late := c.lookup(url, req.Header, now); late != nil {
			if late.close(); found == nil || late.Born.After(found.Born) {
				land()
				return true, nil
			}
		}
	}
	return false, c.fetch(ctx, w, &job{ask: ask, url: url, flight: f, land: land, old: found})
}

// refresh fetches a URL again in the background, unless that is under way.
func (c *Cache) refresh(ask *Ask, url id) {
	f, land := c.board(url)
	if land == nil {
		return
	}
	own := *ask
	own.Request = &relay.Request{Method: http.MethodHead, Target: ask.Request.Target, Host: ask.Request.Host, Header: ask.Request.Header.Clone()}
	c.fills.Go(func() {
		old := c.lookup(url, own.Request.Header, time.Now())
		defer old.close()
		_ = c.fetch(c.life, nil, &job{ask: &own, url: url, flight: f, land: land, old: old})
	})
}
