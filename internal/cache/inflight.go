package cache

import (
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// headTimeout and fillTimeout bound a fetch, which outlives the request that began it.
	headTimeout = 100 * time.Second
	fillTimeout = 15 * time.Minute
	// maxShared bounds the fetches that are shared. Past it a miss is not stored.
	maxShared = 4096
)

// fetch is a request to an origin, or to an earlier owner, whose response may be stored.
type fetch struct {
	url id
	// done is closed once the response is stored, or it is known that it will not be.
	done   chan struct{}
	finish func()
	// begun is closed once filling is set. That never happens for a response that is not stored.
	begun   chan struct{}
	filling *filling

	// mu is held while the response is stored, so that an invalidation comes wholly before or after that.
	mu sync.Mutex
	// invalidated is set if the URL was changed or deleted after the fetch began.
	invalidated bool
}

// filling is a response whose body is being stored.
type filling struct {
	record *record
	body   *spool
	// length is -1 if it is not known.
	length int64
}

func (f *fetch) isInvalidated() bool { return !f.unlessInvalidated(func() {}) }

// unlessInvalidated runs store and reports true, unless the response may be older than a change to its URL.
func (f *fetch) unlessInvalidated(store func()) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.invalidated {
		store()
	}
	return !f.invalidated
}

// inFlight is the fetches that are under way on a node.
type inFlight struct {
	mu sync.Mutex
	// all has every fetch of each URL, and shared the one that other requests wait for.
	all    map[id]map[*fetch]struct{}
	shared map[id]*fetch
}

func newInFlight() *inFlight {
	return &inFlight{all: map[id]map[*fetch]struct{}{}, shared: map[id]*fetch{}}
}

// join returns the URL's shared fetch. If there was none, it begins one, which the caller leads
// and must finish. It returns nil if too many are under way.
func (in *inFlight) join(url id) (f *fetch, leads bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if f := in.shared[url]; f != nil || len(in.shared) >= maxShared {
		return f, false
	}
	in.shared[url] = in.beginLocked(url)
	return in.shared[url], true
}

// beginAlone begins a fetch that no other request waits for. The caller must finish it.
func (in *inFlight) beginAlone(url id) *fetch {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.beginLocked(url)
}

func (in *inFlight) beginLocked(url id) *fetch {
	f := &fetch{url: url, done: make(chan struct{}), begun: make(chan struct{})}
	f.finish = sync.OnceFunc(func() { in.remove(f) })
	if in.all[url] == nil {
		in.all[url] = map[*fetch]struct{}{}
	}
	in.all[url][f] = struct{}{}
	return f
}

func (in *inFlight) remove(f *fetch) {
	in.mu.Lock()
	defer in.mu.Unlock()
	delete(in.all[f.url], f)
	if len(in.all[f.url]) == 0 {
		delete(in.all, f.url)
	}
	if in.shared[f.url] == f {
		delete(in.shared, f.url)
	}
	close(f.done)
}

// invalidate returns once none of the URL's fetches can store its response any more.
func (in *inFlight) invalidate(url id) {
	in.mu.Lock()
	fetches := slices.Collect(maps.Keys(in.all[url]))
	in.mu.Unlock()
	for _, f := range fetches {
		f.mu.Lock()
		f.invalidated = true
		f.mu.Unlock()
	}
}
