package kvcache

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/hearth-workers/hearth/internal/httpx/relay"
)

// getTogether returns the keys' entries that are fresh, and reads the missing ones with one request. It leaves nil
// for those that need get: a large value, a key that is being read already, and all that it has failed to read.
func (c *Cache) getTogether(ctx context.Context, namespace string, keys []string, ttl time.Duration, fetch Fetch) []*entry {
	entries := make([]*entry, len(keys))
	began := new(time.Now())
	// Only get lets a stale value stand in for a read that takes long.
	mayRead := !c.storeIsDown()
	var missing []string
	var places []int
	c.mu.Lock()
	for i, key := range keys {
		n := name{namespace, key}
		if kept, _ := c.entries.Get(n); kept.isFresh(ttl) {
			entries[i] = kept
			c.hits.Inc()
		} else if mayRead && c.reading[n] == nil {
			c.reading[n] = began
			missing = append(missing, key)
			places = append(places, i)
		}
	}
	c.mu.Unlock()
	if len(missing) == 0 {
		return entries
	}

	found := readBatch(ctx, missing, *began, fetch)
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, key := range missing {
		c.endReadLocked(name{namespace, key}, began, found[i])
		entries[places[i]] = found[i]
		if found[i] != nil {
			c.misses.Inc()
		}
	}
	return entries
}

// readBatch returns an entry for each key, or nil if the batch has not given one.
func readBatch(ctx context.Context, keys []string, began time.Time, fetch Fetch) []*entry {
	entries := make([]*entry, len(keys))
	asked, _ := json.Marshal(keys)
	resp, err := fetch(ctx, &relay.Request{
		Method: http.MethodPost, Target: "/", Host: "kv", Body: relay.NewBody(bytes.NewReader(asked), int64(len(asked))),
	})
	if err != nil {
		return entries
	}
	defer resp.Close()
	var rows []*struct {
		// Value is nil if it is in a file.
		Value    *[]byte
		Metadata string
		// Expiration is in Unix milliseconds, or 0.
		Expiration int64
	}
	if resp.Status != http.StatusOK || json.NewDecoder(resp).Decode(&rows) != nil || len(rows) != len(keys) {
		return entries
	}
	for i, row := range rows {
		switch {
		case row == nil:
			entries[i] = &entry{usable: true, read: began}
		case row.Value != nil:
			entries[i] = &entry{usable: true, read: began, exists: true, value: *row.Value, metadata: row.Metadata, expires: expiryAt(row.Expiration)}
		}
	}
	return entries
}
