package cache

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/httpx/jsonheader"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
)

// askEarlierOwnerFor is how long after it joins a node asks the next in the ranking before the origin.
const askEarlierOwnerFor = 6 * time.Hour

// pullEarlier asks those who may have owned the URL before.
func (c *Cache) pullEarlier(ctx context.Context, ask *Ask) (*relay.Response, *record) {
	for _, p := range c.holders(ask, time.Since(c.started) < askEarlierOwnerFor) {
		if p.Self {
			continue
		}
		if resp, r := c.pullFrom(ctx, p, ask.detached(), c.disk.maxBody()); resp != nil {
			c.pulls.Inc()
			return resp, r
		}
	}
	return nil, nil
}

// pullFrom returns a node's fresh response of at most limit bytes, or nil. It changes the Ask.
func (c *Cache) pullFrom(ctx context.Context, from *peer.Peer, ask *Ask, limit int64) (*relay.Response, *record) {
	ask.Op = pull
	ask.Catalog = c.config.Catalog.Snapshot().Number
	ctx, cancel := context.WithCancel(ctx)
	slow := time.AfterFunc(peerTimeout, cancel)
	resp, err := c.send(ctx, from, ask)
	slow.Stop()
	if err != nil {
		cancel()
		return nil, nil
	}
	resp.OnClose = cancel
	r := new(record)
	if jsonheader.Decode(resp.Header.Get(recordHeader), r) != nil || resp.Length < 0 || resp.Length > limit {
		resp.Close()
		return nil, nil
	}
	resp.Status = r.Status
	resp.Header = http.Header(r.Header).Clone()
	return resp, r
}

// answerPull gives a fresh response, with its record, to the URL's new owner or to a borrower.
func (c *Cache) answerPull(w http.ResponseWriter, ask *Ask, url id) error {
	now := time.Now()
	if ask.Borrower != "" {
		// Before the lookup, so that a change which the lookup misses is sure to recall the copy.
		c.loans.add(url, ask.Borrower, now)
	}
	found := c.lookup(url, ask.Request.Header, now)
	defer found.close()
	if found == nil || !found.within(now, 0) || found.Slices != nil || ask.Borrower != "" && found.size > maxCopy {
		w.WriteHeader(http.StatusNotFound)
		return nil
	}
	w.Header().Set(recordHeader, jsonheader.Encode(found.record))
	w.Header().Set("Content-Length", strconv.FormatInt(found.size, 10))
	return broken(relay.Stream(w, io.NewSectionReader(found.body(), 0, found.size)))
}
