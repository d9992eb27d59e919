package cache

import (
	"context"
	"net/http"
	"time"

	"github.com/hearth-workers/hearth/internal/httpx/jsonheader"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
)

// askEarlierOwnerFor is how long after it joins a node asks the next in the ranking before the origin.
const askEarlierOwnerFor = 6 * time.Hour

// pullEarlier asks those who may have owned the URL before.
func (c *Cache) pullEarlier(ctx context.Context, ask Ask) (*relay.Response, *record) {
	ask.Op = pull
	ask.Catalog = c.config.Catalog.Snapshot().Number
	ask.Request = &relay.Request{
		Method: http.MethodGet,
		Target: ask.Request.Target,
		Host:   ask.Request.Host,
		Header: ask.Request.Header,
	}
	for _, p := range c.holders(&ask, time.Since(c.started) < askEarlierOwnerFor) {
		if p.Self {
			continue
		}
		ctx, cancel := context.WithCancel(ctx)
		slow := time.AfterFunc(peerTimeout, cancel)
		resp, err := c.send(ctx, p, &ask)
		slow.Stop()
		if err != nil {
			cancel()
			continue
		}
		resp.OnClose = cancel
		r := new(record)
		if jsonheader.Decode(resp.Header.Get(recordHeader), r) == nil && resp.Length <= c.disk.maxBody() {
			c.pulls.Inc()
			resp.Status = r.Status
			resp.Header = http.Header(r.Header).Clone()
			return resp, r
		}
		resp.Close()
	}
	return nil, nil
}
