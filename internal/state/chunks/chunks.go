// Package chunks reads the chunks of large values, by way of the node's disk. A chunk never changes,
// so a copy is always good. A reader takes its bytes from the file as it needs them, so one that
// is slow holds next to no memory.
package chunks

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

const (
	// DiskLimit bounds the copies. Those that were used longest ago go first.
	DiskLimit = 8 << 30
	// fetchesAtOnce bounds the chunks that are on their way to the disk, each of which is in memory meanwhile.
	fetchesAtOnce = 24
	// maxAhead is the most chunks that are fetched ahead of one reader.
	maxAhead = 16
	// maxInMemory bounds the chunks that one Reader holds because the disk would not take them.
	maxInMemory = 32 << 20
)

// file is a copy on the disk. One that an earlier run of the node left is not checked until it is first used.
type file struct {
	size    int64
	checked bool
}

// Cache is a node's copies.
type Cache struct {
	store   store.Store
	dir     string
	slots   *semaphore.Weighted
	fetches singleflight.Group

	mu          sync.Mutex
	limit, used int64
	files       *simplelru.LRU[string, file]
}

// Open uses dir for the copies.
func Open(s store.Store, dir string) (*Cache, error) {
	c := &Cache{
		store: s,
		dir:   dir,
		slots: semaphore.NewWeighted(fetchesAtOnce),
		limit: DiskLimit,
	}
	c.files, _ = simplelru.NewLRU(math.MaxInt, func(name string, f file) {
		c.used -= f.size
		_ = os.Remove(filepath.Join(dir, name))
	})
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	left, err := os.ReadDir(dir)
	for _, entry := range left {
		if info, err := entry.Info(); err == nil {
			c.index(entry.Name(), file{size: info.Size()})
		}
	}
	return c, err
}

// SetLimit deletes copies until they take no more than this, and keeps them below it.
func (c *Cache) SetLimit(limit int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.limit = limit
	c.trimLocked()
}

// MayGrowBy is SetLimit for so many bytes more than the copies take now, or fewer, up to DiskLimit.
func (c *Cache) MayGrowBy(bytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.limit = min(max(c.used+bytes, 0), DiskLimit)
	c.trimLocked()
}

func (c *Cache) index(name string, f file) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old, _ := c.files.Peek(name)
	c.used += f.size - old.size
	c.files.Add(name, f)
	c.trimLocked()
}

func (c *Cache) trimLocked() {
	for c.used > c.limit {
		c.files.RemoveOldest()
	}
}

// IsOff reports whether it keeps no copies.
func (c *Cache) IsOff() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.limit == 0
}

// place is a chunk, its key in the store, and the name of its copy.
type place struct {
	layout.Chunk
	key, name string
}

func placeOf(accountPrefix string, chunk layout.Chunk) place {
	key := accountPrefix + chunk.Key()
	return place{Chunk: chunk, key: key, name: string(blob.Sum([]byte(key)))}
}

// Keep copies a chunk that has just been stored, and is likely to be read.
func (c *Cache) Keep(accountPrefix string, chunk layout.Chunk, data []byte) {
	if !c.IsOff() {
		c.keep(placeOf(accountPrefix, chunk), data)
	}
}

// keep need not succeed, or sync: a file is used only once it is in the index, or has been checked.
func (c *Cache) keep(p place, data []byte) {
	path := filepath.Join(c.dir, p.name)
	if os.WriteFile(path, data, 0o600) == nil {
		c.index(p.name, file{size: p.Size, checked: true})
	} else {
		_ = os.Remove(path)
	}
}

// Reader reads through a Cache. Each has its own bound on memory, so that slow reads with one do not hold up another.
type Reader struct {
	cache    *Cache
	inMemory *semaphore.Weighted
}

// NewReader returns a Reader, which several goroutines may use at once.
func (c *Cache) NewReader() *Reader {
	return &Reader{cache: c, inMemory: semaphore.NewWeighted(maxInMemory)}
}

// Copy writes the bytes of a value from one offset up to another.
func (r *Reader) Copy(ctx context.Context, w io.Writer, accountPrefix string, chunks []layout.Chunk, from, to int64) error {
	for len(chunks) > 0 && from >= chunks[0].Size {
		from -= chunks[0].Size
		to -= chunks[0].Size
		chunks = chunks[1:]
	}
	count := 0
	for covered := int64(0); count < len(chunks) && covered < to; count++ {
		covered += chunks[count].Size
	}
	chunks = chunks[:count]

	// Each wait for a chunk doubles the fetches ahead, so a slow reader never causes many.
	ahead := 0
	for i, chunk := range chunks {
		p := placeOf(accountPrefix, chunk)
		arrival := r.cache.fetch(p)
		if arrival != nil {
			ahead = min(max(2*ahead, 2), maxAhead)
		}
		for _, next := range chunks[i+1 : min(i+1+ahead, len(chunks))] {
			if r.cache.hasFreeSlot() {
				r.cache.fetch(placeOf(accountPrefix, next))
			}
		}
		if err := await(ctx, arrival); err != nil {
			return err
		}
		if err := r.copyPart(ctx, w, p, max(from, 0), min(to, chunk.Size)); err != nil {
			return err
		}
		from -= chunk.Size
		to -= chunk.Size
	}
	return nil
}

func (c *Cache) needsFetch(p place) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	kept, _ := c.files.Get(p.name)
	return !kept.checked && c.limit > 0
}

func (c *Cache) hasFreeSlot() bool {
	isFree := c.slots.TryAcquire(1)
	if isFree {
		c.slots.Release(1)
	}
	return isFree
}

// fetch sets a chunk on its way to the disk, unless it is on it. The result is nil if there is nothing to wait for.
func (c *Cache) fetch(p place) <-chan singleflight.Result {
	if !c.needsFetch(p) {
		return nil
	}
	return c.fetches.DoChan(p.name, func() (any, error) { return nil, c.bringToDisk(p) })
}

func await(ctx context.Context, arrival <-chan singleflight.Result) error {
	if arrival == nil {
		return nil
	}
	select {
	case result := <-arrival:
		return result.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// bringToDisk goes on if its reader leaves, as others may be waiting too.
func (c *Cache) bringToDisk(p place) error {
	ctx := context.Background()
	_ = c.slots.Acquire(ctx, 1)
	defer c.slots.Release(1)
	path := filepath.Join(c.dir, p.name)
	if left, err := os.ReadFile(path); err == nil && p.Matches(left) {
		c.index(p.name, file{size: p.Size, checked: true})
		return nil
	}
	data, err := c.read(ctx, p)
	if err == nil {
		c.keep(p, data)
	}
	return err
}

func (c *Cache) read(ctx context.Context, p place) ([]byte, error) {
	data, _, err := c.store.Get(ctx, p.key)
	if err == nil && !p.Matches(data) {
		err = fmt.Errorf("%s is damaged", p.key)
	}
	return data, err
}

// open returns nil if there is no copy that has been checked.
func (c *Cache) open(p place) *os.File {
	c.mu.Lock()
	defer c.mu.Unlock()
	if kept, _ := c.files.Peek(p.name); !kept.checked {
		return nil
	}
	f, err := os.Open(filepath.Join(c.dir, p.name))
	if errors.Is(err, os.ErrNotExist) {
		c.files.Remove(p.name)
	}
	return f
}

func (r *Reader) copyPart(ctx context.Context, w io.Writer, p place, from, to int64) error {
	if f := r.cache.open(p); f != nil {
		defer f.Close()
		_, err := io.CopyN(w, io.NewSectionReader(f, from, to-from), to-from)
		return err
	}
	if err := r.inMemory.Acquire(ctx, p.Size); err != nil {
		return err
	}
	defer r.inMemory.Release(p.Size)
	data, err := r.cache.read(ctx, p)
	if err == nil {
		_, err = w.Write(data[from:to])
	}
	return err
}
