package cache

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// maxVariants is how many responses one URL may have, by Vary.
	maxVariants = 32
	// hotBytes bounds the records and small bodies that are kept in memory.
	hotBytes  = 64 << 20
	blockSize = 4 << 10
	maxBody   = 512 << 20
)

// name is a file's: a URL's id, then its variant's.
type name struct{ url, variant id }

// disk is a node's entries. Those used longest ago go first.
type disk struct {
	dir   string
	limit int64

	mu       sync.Mutex
	sizes    *simplelru.LRU[name, int64]
	variants map[id][]id // newest first; a slice is never changed
	used     int64
	hot      *simplelru.LRU[name, *entry]
	hotUsed  int64
}

func openDisk(dir string, limit int64) (*disk, error) {
	d := &disk{dir: dir, limit: limit, variants: map[id][]id{}}
	d.hot, _ = simplelru.NewLRU(math.MaxInt, func(_ name, e *entry) {
		d.hotUsed -= e.memory()
		e.file.release()
	})
	d.sizes, _ = simplelru.NewLRU(math.MaxInt, d.droppedLocked)
	if err := errors.Join(os.RemoveAll(d.partial()), os.MkdirAll(d.partial(), 0o700)); err != nil {
		return nil, fmt.Errorf("making the cache's folder: %w", err)
	}
	type found struct {
		name           name
		size, modified int64
	}
	var files []found
	for first := range 256 {
		entries, _ := os.ReadDir(filepath.Join(dir, fmt.Sprintf("%02x", first)))
		for _, file := range entries {
			raw, _ := hex.DecodeString(file.Name())
			if info, err := file.Info(); err == nil && len(raw) == 32 {
				files = append(files, found{name{id(raw[:16]), id(raw[16:])}, info.Size(), info.ModTime().UnixNano()})
			}
		}
	}
	slices.SortFunc(files, func(a, b found) int { return int(a.modified - b.modified) })
	for _, file := range files {
		d.indexLocked(file.name, file.size)
	}
	return d, nil
}

func (d *disk) partial() string { return filepath.Join(d.dir, "partial") }

func (d *disk) path(n name) string {
	file := hex.EncodeToString(n.url[:]) + hex.EncodeToString(n.variant[:])
	return filepath.Join(d.dir, file[:2], file)
}

// maxShare keeps one response from pushing out most others.
func (d *disk) maxShare() int64 { return d.limit / 4 }

// maxBody is the most that one file holds.
func (d *disk) maxBody() int64 { return min(d.maxShare(), maxBody) }

func (d *disk) bytes() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.used
}

func without(variants []id, variant id) []id {
	return slices.DeleteFunc(slices.Clone(variants), func(v id) bool { return v == variant })
}

func (d *disk) droppedLocked(n name, size int64) {
	d.used -= size
	d.hot.Remove(n)
	d.variants[n.url] = without(d.variants[n.url], n.variant)
	if len(d.variants[n.url]) == 0 {
		delete(d.variants, n.url)
	}
	_ = os.Remove(d.path(n))
}

func (d *disk) indexLocked(n name, size int64) {
	old, _ := d.sizes.Peek(n)
	size = (size + blockSize - 1) / blockSize * blockSize
	d.used += size - old
	d.sizes.Add(n, size)
	d.hot.Remove(n)
	variants := append([]id{n.variant}, without(d.variants[n.url], n.variant)...)
	d.variants[n.url] = variants
	if len(variants) > maxVariants {
		d.sizes.Remove(name{n.url, variants[maxVariants]})
	}
	for d.used > d.limit {
		d.sizes.RemoveOldest()
	}
}

// commit makes a finished partial file an entry.
func (d *disk) commit(f *os.File, url id, r *record, size int64, checksum uint32) error {
	n := name{url, r.variant()}
	total, err := seal(f, r, size, checksum)
	if err = errors.Join(err, os.MkdirAll(filepath.Dir(d.path(n)), 0o700)); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if err = os.Rename(f.Name(), d.path(n)); err == nil {
		d.indexLocked(n, total)
	}
	return err
}

// commitRecord makes an entry with no body. If the disk is failing there is none, which is only a miss.
func (d *disk) commitRecord(url id, r *record) {
	f, err := os.CreateTemp(d.partial(), "")
	if err != nil {
		return
	}
	defer f.Close()
	if d.commit(f, url, r, 0, 0) != nil {
		_ = os.Remove(f.Name())
	}
}

// update gives an entry a new record, and leaves its body where it is. It does nothing if
// another response has taken the entry's place meanwhile.
func (d *disk) update(e *entry, r *record) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if now, err := os.Stat(d.path(e.name)); err != nil || !unchanged(e.checked, now) {
		return
	}
	if f, err := os.OpenFile(d.path(e.name), os.O_WRONLY, 0); err == nil {
		defer f.Close()
		if total, err := seal(f, r, e.size, e.checksum); err == nil {
			d.indexLocked(e.name, total)
		}
	}
}

// close lets go of the files that are kept open.
func (d *disk) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.hot.Purge()
}

func (d *disk) remove(n name) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sizes.Remove(n)
}

// Empty deletes this node's entries, to free its disk.
func (c *Cache) Empty() {
	// Visitors are served meanwhile.
	for c.disk.removeOldest() {
	}
}

func (d *disk) removeOldest() (found bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, _, found = d.sizes.RemoveOldest()
	return found
}

func (d *disk) variantsOf(url id) []id {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.variants[url]
}

// open returns an entry, which the caller closes. It removes a damaged one, and returns nil.
func (d *disk) open(n name) *entry {
	d.mu.Lock()
	e, _ := d.hot.Get(n)
	d.sizes.Get(n)
	if e != nil {
		e.file.hold()
	}
	d.mu.Unlock()
	if e != nil && e.isAsChecked() {
		return e
	}
	e.close()
	return d.read(n)
}

// read is open for an entry that must first be checked.
func (d *disk) read(n name) *entry {
	f, err := os.Open(d.path(n))
	if err != nil {
		d.remove(n)
		return nil
	}
	file := share(f)
	defer file.release()
	info, err := f.Stat()
	if err != nil {
		return nil
	}
	e, err := readEntry(f, info.Size())
	if err == nil {
		e.name = n
		e.checked = info
		if e.small == nil {
			file.hold()
			e.file = file
		}
	}
	d.checked(n, info, e)
	return e
}

// checked keeps a good entry in memory, or removes a bad one, unless its file has been replaced meanwhile.
func (d *disk) checked(n name, read os.FileInfo, e *entry) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if now, err := os.Stat(d.path(n)); err != nil || !unchanged(read, now) {
		return
	}
	d.hot.Remove(n)
	if e == nil {
		d.sizes.Remove(n)
		return
	}
	e.file.hold()
	d.hot.Add(n, e)
	for d.hotUsed += e.memory(); d.hotUsed > hotBytes; {
		d.hot.RemoveOldest()
	}
}
