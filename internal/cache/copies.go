package cache

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/parallel"
)

// A node that gets very many requests for another's URL borrows a copy of the response, so that the
// one owner is no bottleneck. A purge voids a copy as it does any entry. When the URL is deleted or
// put, the owner recalls its copies; one that it cannot reach ends by itself.

const (
	// hotRequests in hotPeriod, through one node, make a URL hot there.
	hotRequests = 50
	hotPeriod   = time.Second
	// copyLifetime is how long a copy is used. One that is still wanted is renewed half-way.
	copyLifetime = 2 * time.Second

	maxCopy         = 2 << 20
	maxCopyVariants = 8
	maxCopiesMemory = 32 << 20
	// maxWatched bounds the URLs whose requests are counted, and those whose borrowers are known.
	maxWatched = 4096
)

// borrowed is a copy of a response.
type borrowed struct {
	*entry
	asked time.Time
}

// weight counts a body in a file too, which is there for too short a time to leave the kernel's memory.
func (b borrowed) weight() int64 {
	if b.file != nil {
		return b.memory() + b.size
	}
	return b.memory()
}

// watched is what a node knows of a URL that is not its own.
type watched struct {
	// requests are counted from since.
	since    time.Time
	requests int
	// nextBorrow spaces out the tries for a URL that the owner does not lend.
	nextBorrow time.Time
	variants   []borrowed
}

// copies are the responses that a node has borrowed.
type copies struct {
	mu     sync.Mutex
	urls   *simplelru.LRU[id, *watched]
	memory int64
}

func newCopies() *copies {
	c := new(copies)
	c.urls, _ = simplelru.NewLRU(maxWatched, func(_ id, w *watched) { c.setLocked(w, nil) })
	return c
}

func (c *copies) setLocked(w *watched, variants []borrowed) {
	for _, b := range variants {
		c.memory += b.weight()
		b.file.hold()
	}
	for _, b := range w.variants {
		c.memory -= b.weight()
		b.file.release()
	}
	w.variants = variants
}

// find counts a request. It returns the copy that answers it, or nil, and whether the caller should borrow one.
// The caller closes the copy.
func (c *copies) find(url id, request http.Header, now time.Time) (found *entry, borrow bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w, known := c.urls.Get(url)
	if !known {
		w = new(watched)
		c.urls.Add(url, w)
	}
	if now.Sub(w.since) > hotPeriod {
		w.since = now
		w.requests = 0
	}
	w.requests++
	due := true
	for _, b := range w.variants {
		if age := now.Sub(b.asked); age < copyLifetime && b.within(now, 0) && b.answers(request) {
			found = b.entry
			found.file.hold()
			due = age > copyLifetime/2
			break
		}
	}
	borrow = due && w.requests >= hotRequests && !now.Before(w.nextBorrow)
	if borrow {
		w.nextBorrow = now.Add(hotPeriod)
	}
	return found, borrow
}

func (c *copies) keep(url id, fresh borrowed) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w, known := c.urls.Get(url)
	if !known {
		return
	}
	variant := fresh.variant()
	others := slices.DeleteFunc(slices.Clone(w.variants), func(b borrowed) bool { return b.variant() == variant })
	c.setLocked(w, append([]borrowed{fresh}, others[:min(len(others), maxCopyVariants-1)]...))
	// Other variants may be borrowed at once, unless they would push each other out.
	if len(w.variants) < maxCopyVariants {
		w.nextBorrow = time.Time{}
	}
	for c.memory > maxCopiesMemory {
		c.urls.RemoveOldest()
	}
}

func (c *copies) drop(url id) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.urls.Remove(url)
}

func (c *copies) dropAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.urls.Purge()
}

// findCopy returns a copy that answers the Ask, which the caller closes, or nil. It borrows one in the
// background if the URL is hot.
func (c *Cache) findCopy(ask *Ask, owner *peer.Peer) *entry {
	if ask.Op != Fetch && ask.Op != Match || ask.Revalidate || !c.hasFeatures(ask.Features) {
		return nil
	}
	url := idOf(ask)
	found, borrow := c.copies.find(url, ask.Request.Header, time.Now())
	if found != nil && found.isPurged(c.config.Catalog.Snapshot()) {
		found.close()
		c.copies.drop(url)
		return nil
	}
	if borrow {
		own := ask.detached()
		own.Borrower = c.config.Cluster.View().Self.Name
		c.fills.Go(func() { c.borrow(url, own, owner) })
	}
	return found
}

// hasFeatures reports whether this node may keep the responses of a zone that wants these.
func (c *Cache) hasFeatures(wanted []string) bool {
	return !slices.ContainsFunc(wanted, func(feature string) bool {
		return !slices.Contains(c.config.Cluster.View().Self.Features, feature)
	})
}

func (c *Cache) borrow(url id, ask *Ask, owner *peer.Peer) {
	// A recall may overtake the response.
	f := c.inFlight.beginAlone(url)
	defer f.finish()
	asked := time.Now()
	ctx, cancel := context.WithTimeout(c.life, copyLifetime)
	defer cancel()
	resp, r := c.pullFrom(ctx, owner, ask, maxCopy)
	if resp == nil {
		return
	}
	defer resp.Close()
	e := &entry{record: r, size: resp.Length}
	defer e.close()
	if c.readCopy(e, resp) == nil {
		f.unlessInvalidated(func() { c.copies.keep(url, borrowed{entry: e, asked: asked}) })
	}
}

// readCopy gives an entry its body.
func (c *Cache) readCopy(e *entry, body io.Reader) error {
	if e.size <= smallBody {
		e.small = make([]byte, e.size)
		_, err := io.ReadFull(body, e.small)
		return err
	}
	f, err := os.CreateTemp(c.disk.partial(), "")
	if err != nil {
		return err
	}
	e.file = share(f)
	_, err = io.CopyN(f, body, e.size)
	return errors.Join(err, os.Remove(f.Name()))
}

// loans are the nodes that have borrowed this node's URLs.
type loans struct {
	mu sync.Mutex
	// urls has when each borrower last asked.
	urls *simplelru.LRU[id, map[string]time.Time]
}

func newLoans() *loans {
	urls, _ := simplelru.NewLRU[id, map[string]time.Time](maxWatched, nil)
	return &loans{urls: urls}
}

func (l *loans) add(url id, borrower string, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	borrowers, known := l.urls.Get(url)
	if !known {
		borrowers = map[string]time.Time{}
		l.urls.Add(url, borrowers)
	}
	borrowers[borrower] = now
}

// borrowers returns the names of the nodes that may have a copy.
func (l *loans) borrowers(url id, now time.Time) (names []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	borrowers, _ := l.urls.Peek(url)
	for name, asked := range borrowers {
		if now.Sub(asked) < copyLifetime {
			names = append(names, name)
		}
	}
	return names
}

// recallCopies ends other nodes' copies of the URL, if it can reach them. Call it after the change.
func (c *Cache) recallCopies(ctx context.Context, url id, ask *Ask) {
	names := c.loans.borrowers(url, time.Now())
	if len(names) == 0 {
		return
	}
	borrowers := slices.DeleteFunc(slices.Clone(c.config.Cluster.View().Peers), func(p *peer.Peer) bool {
		return !slices.Contains(names, p.Name)
	})
	// The copy of a node that does not answer has ended by then.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), copyLifetime)
	defer cancel()
	notice := ask.notice(recall)
	parallel.Each(borrowers, func(p *peer.Peer) {
		if resp, err := c.send(ctx, p, notice); err == nil {
			resp.Close()
		}
	})
}
