package cache

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
)

// A large body is kept in slices, each of which is fetched when a visitor first needs it. The URL's
// own entry then has the record and no body. Lifetimes, Vary and purges concern only that entry.
// Once it is gone nothing leads to its slices, and they leave the disk as others need the room.

const sliceSize = 2 << 20

// slicing says where a record's body is.
type slicing struct {
	// Size is the whole body's.
	Size int64 `json:"size"`
	// Generation is random, so that slices of two responses are never joined.
	Generation string `json:"generation"`
}

func newSlicing(size int64) *slicing { return &slicing{Size: size, Generation: rand.Text()} }

func (s *slicing) id(index int64) id {
	return hashOf("slice", s.Generation, strconv.FormatInt(index, 10))
}

// sliceRecord is what every slice's file has for a record.
var sliceRecord = &record{}

// sliceRange is the Range that asks for a slice.
func sliceRange(index int64) []string {
	return []string{fmt.Sprintf("bytes=%d-%d", index*sliceSize, (index+1)*sliceSize-1)}
}

// firstWanted returns the offset of the first byte that a request wants. The size is 0 if it is not known.
func firstWanted(request http.Header, size int64) int64 {
	ranges, _ := strings.CutPrefix(request.Get("Range"), "bytes=")
	first, _, _ := strings.Cut(ranges, ",")
	from, to, _ := strings.Cut(strings.TrimSpace(first), "-")
	// 62 bits leave room to add a slice's size.
	if offset, err := strconv.ParseUint(from, 10, 62); err == nil {
		return int64(offset)
	}
	if suffix, err := strconv.ParseUint(to, 10, 62); err == nil && from == "" {
		return max(size-int64(suffix), 0)
	}
	return 0
}

// sizeOfWhole returns the size of the body that a response is a slice of, or false if it is not that slice.
func sizeOfWhole(resp *relay.Response, index int64) (size int64, isSlice bool) {
	var first, last int64
	if _, err := fmt.Sscanf(resp.Header.Get("Content-Range"), "bytes %d-%d/%d", &first, &last, &size); err != nil {
		return 0, false
	}
	return size, resp.Status == http.StatusPartialContent && first == index*sliceSize && first <= last &&
		last == min(first+sliceSize, size)-1 && resp.Length == last-first+1
}

// hasStrongValidator reports whether parts of a response can be told from parts of another. RFC 9111 joins no others.
func hasStrongValidator(header http.Header) bool {
	if tag := header.Get("Etag"); tag != "" && !strings.HasPrefix(tag, "W/") {
		return true
	}
	modified, valid := parseDate(header["Last-Modified"])
	date, _ := parseDate(header["Date"])
	return valid && date.Sub(modified) >= time.Second
}

// offersSlices reports whether a whole response could have been fetched in slices.
func (r *record) offersSlices() bool {
	header := http.Header(r.Header)
	return r.Status == http.StatusOK && header.Get("Accept-Ranges") == "bytes" && hasStrongValidator(header)
}

// hasSameBody reports whether a response's header says that it has this record's body.
func (r *record) hasSameBody(header http.Header) bool {
	for _, name := range []string{"Etag", "Last-Modified", "Content-Encoding"} {
		if header.Get(name) != http.Header(r.Header).Get(name) {
			return false
		}
	}
	return true
}

// maySlice reports whether this node would keep a URL in slices.
func (c *Cache) maySlice(url id) bool {
	return c.disk.maxBody() >= sliceSize && !c.unsliceable.has(url)
}

// slicedBody reads a body that is kept in slices, for one visitor.
type slicedBody struct {
	cache   *Cache
	visitor context.Context
	ask     *Ask
	record  *record

	// mu keeps close from coming during a read, as in a follower.
	mu     sync.Mutex
	closed bool
	// slice is the open one, or nil.
	slice      io.ReaderAt
	index      int64
	closeSlice func()
	// fetched is set once a slice has been asked of the origin for this visitor.
	fetched bool
}

func (c *Cache) respondInSlices(visitor context.Context, w http.ResponseWriter, ask *Ask, r *record, s status) error {
	body := &slicedBody{cache: c, visitor: visitor, ask: ask, record: r}
	defer body.close()
	req := ask.Request
	// Until the response begins, a change at the origin or its failure can still be dealt with.
	needsBody := req.Method == http.MethodGet && req.Header["If-None-Match"] == nil && req.Header["If-Modified-Since"] == nil
	if first := firstWanted(req.Header, r.Slices.Size); needsBody && first < r.Slices.Size {
		switch err := body.open(first / sliceSize); err {
		case nil:
		case errChanged:
			if s == miss || s == expired {
				// The record is new, so it is not the file that has changed: the origin does not keep to its offer of ranges.
				c.unsliceable.add(idOf(ask))
			}
			return errLookAgain
		case errRefused:
			return c.pass(visitor, w, ask, bypass)
		default:
			return err
		}
	}
	if body.fetched && s == hit {
		s = miss
	}
	return c.respond(w, req, r, body, r.Slices.Size, s)
}

func (b *slicedBody) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	b.letGo()
}

func (b *slicedBody) letGo() {
	if b.slice != nil {
		b.closeSlice()
		b.slice = nil
	}
}

// ReadAt may return fewer bytes than were asked for.
func (b *slicedBody) ReadAt(p []byte, at int64) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return 0, os.ErrClosed
	}
	index := at / sliceSize
	if b.slice == nil || b.index != index {
		if err := b.open(index); err != nil {
			if err == errChanged {
				// Its origin may be several servers whose tags differ. The visitor's next try must not break too.
				b.cache.unsliceable.add(idOf(b.ask))
			}
			return 0, err
		}
	}
	within := at - index*sliceSize
	n, err := b.slice.ReadAt(p[:min(int64(len(p)), sliceSize-within)], within)
	if err == io.EOF && n == 0 {
		return 0, io.ErrUnexpectedEOF
	}
	if err == io.EOF {
		return n, nil
	}
	return n, err
}

// open takes a slice from the disk, from another visitor's fetch or from the origin.
func (b *slicedBody) open(index int64) error {
	b.letGo()
	b.index = index
	c := b.cache
	sliceID := b.record.Slices.id(index)
	alone := func() error { return b.fetch(c.inFlight.beginAlone(sliceID)) }
	for waits := 0; ; waits++ {
		if b.openStored(sliceID) {
			return nil
		}
		f, leads := c.inFlight.join(sliceID)
		switch {
		case leads && b.openStored(sliceID):
			// Another fetch ended between the look and the join.
			f.finish()
			return nil
		case leads:
			return b.fetch(f)
		case f == nil || waits >= maxWaits:
			return alone()
		}
		select {
		case <-time.After(waitForShared):
			return alone()
		case <-f.begun:
			if f.filling.body.isStalled() {
				return alone()
			}
			if b.follow(f.filling.body) {
				return nil
			}
		case <-f.done:
		case <-b.visitor.Done():
			return b.visitor.Err()
		}
	}
}

func (b *slicedBody) openStored(sliceID id) bool {
	for _, variant := range b.cache.disk.variantsOf(sliceID) {
		if found := b.cache.disk.open(name{sliceID, variant}); found != nil {
			b.slice = found.body()
			b.closeSlice = found.close
			return true
		}
	}
	return false
}

func (b *slicedBody) follow(body *spool) bool {
	reader := body.follow(b.visitor, func() (*relay.Response, error) { return b.askOrigin(b.visitor) })
	if reader != nil {
		b.slice = reader
		b.closeSlice = reader.close
	}
	return reader != nil
}

// errRefused means that the origin's answer for a slice says nothing about the file, as a 403 or a 503 does.
var errRefused = errors.New("the origin did not give a part of the file")

var errNoFile = &fault.Fault{Status: http.StatusServiceUnavailable, Message: "The cache's disk is failing. Try again."}

// fetch begins to store the slice. That goes on if the visitor leaves, as others may be reading it.
func (b *slicedBody) fetch(f *fetch) (err error) {
	b.fetched = true
	ctx, got := b.cache.beginObtaining()
	defer got.close()
	if got.resp, err = b.askOrigin(ctx); err != nil {
		f.finish()
		return err
	}
	if !b.cache.beginFill(f, got, sliceRecord) {
		f.finish()
		b.giveUp()
		b.cache.unsliceable.add(idOf(b.ask))
		return errNoFile
	}
	b.follow(got.body)
	return nil
}

// askOrigin returns the slice's response. If the origin now has another body, it removes the URL's entry.
func (b *slicedBody) askOrigin(ctx context.Context) (*relay.Response, error) {
	req := unselective(b.ask.Request)
	req.Header["Range"] = sliceRange(b.index)
	resp, err := b.cache.config.Origins.Do(ctx, b.ask.Origin, req)
	if err != nil {
		return nil, err
	}
	if size, isSlice := sizeOfWhole(resp, b.index); isSlice && size == b.record.Slices.Size &&
		b.record.hasSameBody(resp.Header) && mayStorePart(req.Header, resp.Header) {
		return resp, nil
	}
	resp.Close()
	switch resp.Status {
	case http.StatusOK, http.StatusPartialContent, http.StatusNotFound, http.StatusGone,
		http.StatusRequestedRangeNotSatisfiable:
		b.giveUp()
		return nil, errChanged
	}
	return nil, errRefused
}

// giveUp removes the URL's entry, unless another has taken its place.
func (b *slicedBody) giveUp() {
	found := b.cache.lookup(idOf(b.ask), b.ask.Request.Header, time.Now())
	defer found.close()
	if found != nil && found.Slices != nil && *found.Slices == *b.record.Slices {
		b.cache.disk.remove(found.name)
	}
}
