// Package assets lays out a version's static files in a folder, from which
// workerd serves them. The folder fills in the background, and a request first
// gets the few files that it could mean, so that no start waits for the rest.
package assets

import (
	"context"
	"crypto/rand"
	"errors"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth-workers/hearth/internal/backoff"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

const (
	// keepFor is how long a folder outlasts its last instance.
	keepFor     = 10 * time.Minute
	fillAfter   = 200 * time.Millisecond
	fetchAtOnce = 8
)

// Folders are a node's.
type Folders struct {
	Root    string
	catalog *catalog.Catalog
	blobs   *blob.Store

	mu   sync.Mutex
	open map[blob.ID]*Folder
}

// New keeps folders in root, which it empties.
func New(root string, c *catalog.Catalog, blobs *blob.Store) (*Folders, error) {
	root, err := filepath.Abs(root)
	_ = os.Chmod(root, 0o700)
	// A spare's sandbox is made before its Worker is known, so each has all of root. None can
	// list it, and a folder's name is a secret of the instances that are told it.
	err = errors.Join(err, os.RemoveAll(root), os.MkdirAll(root, 0o700), os.Chmod(root, 0o311))
	return &Folders{Root: root, catalog: c, blobs: blobs, open: map[blob.ID]*Folder{}}, err
}

// Close lets the node's user list and delete the folders again.
func (fs *Folders) Close() { _ = os.Chmod(fs.Root, 0o700) }

// Folder holds the files of one index.
type Folder struct {
	Path string

	folders *Folders
	id      blob.ID
	users   int
	expiry  *time.Timer
	stop    context.CancelFunc
	filling sync.WaitGroup
	full    atomic.Bool
	index   atomic.Pointer[catalog.AssetIndex]
}

// Open returns the folder at once. Release it when the instance has ended.
func (fs *Folders) Open(id blob.ID) (*Folder, error) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	f := fs.open[id]
	if f == nil {
		dir := filepath.Join(fs.Root, rand.Text())
		if err := os.Mkdir(dir, 0o755); err != nil {
			return nil, err
		}
		ctx, stop := context.WithCancel(context.Background())
		f = &Folder{Path: dir, folders: fs, id: id, stop: stop}
		fs.open[id] = f
		f.filling.Go(func() {
			select {
			case <-ctx.Done():
			case <-time.After(fillAfter):
				backoff.Doubling{First: fillAfter, Max: time.Minute}.Retry(ctx, func() bool { return f.fill(ctx, nil) == nil })
			}
		})
	}
	f.users++
	if f.expiry != nil {
		f.expiry.Stop()
	}
	return f, nil
}

// Release lets the folder go.
func (f *Folder) Release() {
	fs := f.folders
	fs.mu.Lock()
	defer fs.mu.Unlock()
	f.users--
	if f.users > 0 {
		return
	}
	f.expiry = time.AfterFunc(keepFor, func() {
		fs.mu.Lock()
		unused := f.users == 0 && fs.open[f.id] == f
		if unused {
			delete(fs.open, f.id)
		}
		fs.mu.Unlock()
		if unused {
			f.stop()
			f.filling.Wait()
			_ = os.RemoveAll(f.Path)
		}
	})
}

// Prepare returns when the folder has every file that a request for the target could get.
func (f *Folder) Prepare(ctx context.Context, target string, rewrites bool) error {
	if f.full.Load() {
		return nil
	}
	name, _, _ := strings.Cut(target, "?")
	name, err := url.PathUnescape(name)
	if err != nil || rewrites {
		return f.fill(ctx, nil)
	}
	return f.fill(ctx, candidates(name))
}

// candidates covers every setting of html_handling and not_found_handling.
func candidates(name string) []string {
	name = path.Clean(name)
	stem := strings.TrimSuffix(name, ".html")
	all := []string{name, "/index.html"}
	for _, stem := range []string{name, stem, strings.TrimSuffix(stem, "/index")} {
		all = append(all, stem, stem+".html", path.Join(stem, "index.html"))
	}
	for folder := name; ; folder = path.Dir(folder) {
		all = append(all, path.Join(folder, "404.html"))
		if len(folder) <= 1 {
			return all
		}
	}
}

// fill lays out the named files, or with nil all of them.
func (f *Folder) fill(ctx context.Context, names []string) (err error) {
	index := f.index.Load()
	all := names == nil
	if index == nil {
		if index, err = f.folders.catalog.AssetIndex(ctx, f.id); err != nil {
			return err
		}
		f.index.Store(index)
	}
	if all {
		for name := range index.Files {
			names = append(names, name)
		}
	}
	fetches, ctx := errgroup.WithContext(ctx)
	fetches.SetLimit(fetchAtOnce)
	for _, name := range names {
		if file, ok := index.Files[name]; ok && ctx.Err() == nil {
			fetches.Go(func() error { return f.folders.blobs.Link(ctx, file.Blob, filepath.Join(f.Path, name)) })
		}
	}
	cut := ctx.Err()
	if err = errors.Join(fetches.Wait(), cut); err == nil && all {
		f.full.Store(true)
		f.index.Store(nil)
	}
	return err
}
