package dir

import (
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// A file system gives a folder's names in no order, so one page of a listing needs them all. The sorted
// names of a large folder are kept for as long as the folder's time shows that no process has changed it.

const (
	// minKept is the fewest names that are worth keeping.
	minKept = 256
	// maxKeptBytes bounds the names of all folders, each of which takes nameOverhead beside its text.
	maxKeptBytes = 64 << 20
	nameOverhead = 24
	// A file system's clock moves in ticks, and a second change within one leaves the folder's time as it is.
	// So the names are kept only if the last change was over a tick before they were read.
	fineTick, coarseTick = 50 * time.Millisecond, 3 * time.Second
)

type listing struct {
	names  []string
	folder os.FileInfo
	bytes  int
}

// listings reads folders.
type listings struct {
	mu     sync.Mutex
	byPath *simplelru.LRU[string, listing]
	bytes  int
}

func newListings() *listings {
	l := new(listings)
	l.byPath, _ = simplelru.NewLRU(maxKeptBytes/(minKept*nameOverhead), func(_ string, gone listing) { l.bytes -= gone.bytes })
	return l
}

// namesIn returns a folder's names in order, with a slash after those of folders. The caller must not change them.
func (l *listings) namesIn(path string) ([]string, error) {
	folder, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	began := time.Now()
	info, err := folder.Stat()
	if err != nil {
		return nil, err
	}
	if names, isKept := l.kept(path, info); isKept {
		return names, nil
	}
	files, err := folder.ReadDir(-1)
	if err != nil {
		return nil, err
	}
	read := listing{names: make([]string, 0, len(files)), folder: info}
	for _, file := range files {
		name := file.Name()
		if file.IsDir() {
			name += "/"
		}
		if name[0] != '.' {
			read.names = append(read.names, name)
			read.bytes += len(name) + nameOverhead
		}
	}
	slices.Sort(read.names)
	if len(read.names) >= minKept && read.bytes <= maxKeptBytes && hasSettled(info.ModTime(), began) {
		l.keep(path, read)
	}
	return read.names, nil
}

func hasSettled(changed, now time.Time) bool {
	if changed.Nanosecond() == 0 {
		return now.Sub(changed) > coarseTick
	}
	return now.Sub(changed) > fineTick
}

func (l *listings) kept(path string, now os.FileInfo) (names []string, isKept bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	found, isKept := l.byPath.Get(path)
	if isKept && (!os.SameFile(found.folder, now) || !found.folder.ModTime().Equal(now.ModTime())) {
		l.byPath.Remove(path)
		return nil, false
	}
	return found.names, isKept
}

func (l *listings) keep(path string, read listing) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.byPath.Remove(path)
	l.byPath.Add(path, read)
	l.bytes += read.bytes
	for l.bytes > maxKeptBytes {
		l.byPath.RemoveOldest()
	}
}
