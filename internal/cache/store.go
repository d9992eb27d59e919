package cache

import (
	"net/http"
	"time"
)

// store brings the disk up to date with what a fetch got, and finishes the fetch. For a cacheable
// response both happen in the background, once its body has arrived.
func (c *Cache) store(j *job, got *obtained) {
	if got.outcome == cacheable {
		if c.beginFill(j.fetch, got, got.record) {
			return
		}
		// The disk is failing.
		got.outcome = uncacheable
		if got.resp.Status == http.StatusPartialContent {
			got.outcome = unusable
		}
	}
	defer j.finish()
	switch got.outcome {
	case sliced:
		c.storeSliced(j, got)
	case uncacheable:
		// The answer to a visitor's own range or condition says nothing about the whole.
		if isWholeAnswer(got.resp.Status) {
			c.uncacheable.add(j.url)
		}
		// An error says nothing about whether the stale response is still the page.
		if j.old != nil && got.resp.Status < http.StatusInternalServerError {
			c.disk.remove(j.old.name)
		}
	case unusable:
		c.ruleOut(j, got)
	case notModified:
		c.storeConfirmed(j, got)
	}
}

// ruleOut makes sure that the next try does not ask in the same way.
func (c *Cache) ruleOut(j *job, got *obtained) {
	if j.old != nil {
		c.disk.remove(j.old.name)
	}
	if got.resp.Status == http.StatusNotModified {
		return
	}
	c.unsliceable.add(j.url)
	if size, _ := sizeOfWhole(got.resp, j.slice); got.record == nil || size > c.disk.maxBody() {
		c.uncacheable.add(j.url)
	}
}

func (c *Cache) storeConfirmed(j *job, got *obtained) {
	if got.record == nil {
		c.disk.remove(j.old.name)
		// The visitor still gets what the 304 brought, such as a cookie.
		own := *j.old.record
		own.Born = time.Now()
		own.Header = storedHeader(j.old.refreshed(got.resp.Header), own.Born)
		got.record = &own
		return
	}
	got.record.Slices = j.old.Slices
	if !j.unlessInvalidated(func() { c.disk.update(j.old, got.record) }) {
		c.disk.remove(j.old.name)
	}
}

// storeSliced stores the record, and begins to store the slice if one came.
func (c *Cache) storeSliced(j *job, got *obtained) {
	if got.resp.Status == http.StatusPartialContent {
		// Visitors who find the record must find this fetch too.
		f, leads := c.inFlight.join(got.record.Slices.id(j.slice))
		if leads && !c.beginFill(f, got, sliceRecord) {
			f.finish()
		}
	}
	if got.body == nil {
		got.closeResponse()
	}
	c.uncacheable.remove(j.url)
	j.unlessInvalidated(func() { c.disk.commitRecord(j.url, got.record) })
}

// beginFill starts to copy the response's body to disk, and finishes the fetch after that.
// It reports false if no file can be made.
func (c *Cache) beginFill(f *fetch, got *obtained, r *record) bool {
	body, err := c.disk.newSpool(got.closeResponse)
	if err != nil {
		return false
	}
	got.body = body
	got.timeout.Reset(fillTimeout)
	f.filling = &filling{record: r, body: body, length: got.resp.Length}
	close(f.begun)
	commit := func(size int64, checksum uint32) {
		c.uncacheable.remove(f.url)
		f.unlessInvalidated(func() { _ = c.disk.commit(body.file, f.url, r, size, checksum) })
	}
	c.fills.Go(func() {
		defer f.finish()
		// A body that turns out too large goes on to its visitor, at that one's pace.
		defer got.timeout.Stop()
		if body.copy(got.resp, c.disk.maxBody(), commit) == errOverflow {
			// Those who shared it each had to fetch it again, and the next ones need not.
			c.uncacheable.add(f.url)
		}
	})
	return true
}
