// Package backup copies a store while its cluster serves, and restores from such a copy.
//
// Backups go to a vault, which is any store. It has:
//
//	vault.json              its format
//	data/<hash>             values, each once, however many backups have it
//	parts/<name>/<number>   a backup's list of keys, as gzipped JSON lines. They are written as it goes.
//	backups/<name>.json     its summary, which is written last. Without one it is unfinished.
//
// So a backup copies only what no earlier one has, finished or not, and one that is cut short harms none.
package backup

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
	"github.com/hearth-workers/hearth/internal/upkeep"
)

const (
	format        = 1
	vaultKey      = "vault.json"
	dataFolder    = "data/"
	partFolder    = "parts/"
	summaryFolder = "backups/"
	atOnce        = 16
)

// Summary describes a whole backup.
type Summary struct {
	Format int `json:"format"`
	// Name is the time at which it began, in a form that sorts.
	Name  string    `json:"name"`
	Began time.Time `json:"began"`
	Ended time.Time `json:"ended"`
	// Change is the catalog's last, and Checkpoint the hash of a checkpoint of that.
	Change     uint64  `json:"change"`
	Checkpoint blob.ID `json:"checkpoint"`
	// Fingerprint is that of the cluster key which opens it.
	Fingerprint string `json:"key_fingerprint"`
	Parts       int    `json:"parts"`
	Keys        int64  `json:"keys"`
	Bytes       int64  `json:"bytes"`
}

// item is what is copied as of one moment: a key, or an object's folder.
type item struct {
	Name string `json:"name"`
	// Seen is a hash of how it was listed. If it is listed alike again, it has not changed.
	Seen   string  `json:"seen,omitempty"`
	Values []value `json:"values"`
}

// value is a key of the store, and where the vault has its bytes.
type value struct {
	Key  string  `json:"key"`
	Sum  blob.ID `json:"sum"`
	Seen string  `json:"seen,omitempty"`
	// Size includes the chunks that it names, if it is a record. Chunks has their names in the vault.
	Size   int64     `json:"size"`
	Chunks []blob.ID `json:"chunks,omitempty"`
}

func dataKey(name blob.ID) string { return dataFolder + string(name[:2]) + "/" + string(name) }

// chunkName is a hash of a chunk's key and not of its bytes, which never change, so that it can be known without them.
func chunkName(key string) blob.ID { return blob.Sum([]byte(key)) }

func partKey(backup string, number int) string {
	return fmt.Sprintf("%s%s/%06d", partFolder, backup, number)
}

// Vault is a store that holds backups.
type Vault struct{ store store.Store }

// Open returns a vault. With create, it makes one of an empty store.
func Open(ctx context.Context, s store.Store, create bool) (*Vault, error) {
	text, _, err := s.Get(ctx, vaultKey)
	if errors.Is(err, store.ErrNotFound) {
		others, err := s.Scan(ctx, "", "", 1)
		switch {
		case err != nil:
			return nil, err
		case !create:
			return nil, errors.New("there are no backups there. Give the place that hearth store backup wrote to")
		case len(others) > 0:
			return nil, fmt.Errorf("the destination has %s, and is no place of backups. Give a new directory, prefix or table", others[0].Key)
		}
		return &Vault{s}, store.Put(ctx, s, vaultKey, fmt.Appendf(nil, `{"format":%d}`, format))
	}
	if err != nil {
		return nil, err
	}
	var head struct{ Format int }
	if json.Unmarshal(text, &head) != nil || head.Format > format {
		return nil, fmt.Errorf("%s is damaged, or is from a later release of Hearth. This one reads up to format %d", vaultKey, format)
	}
	return &Vault{s}, nil
}

// List returns the whole backups, oldest first.
func (v *Vault) List(ctx context.Context) (all []Summary, _ error) {
	keys, err := store.List(ctx, v.store, summaryFolder)
	if err != nil {
		return nil, err
	}
	for _, key := range keys {
		var s Summary
		text, _, err := v.store.Get(ctx, key)
		if err = cmp.Or(err, json.Unmarshal(text, &s)); err != nil {
			return nil, fmt.Errorf("reading %s: %w", key, err)
		}
		all = append(all, s)
	}
	return all, nil
}

// Find returns the whole backup with a name, or with none the newest.
func (v *Vault) Find(ctx context.Context, name string) (Summary, error) {
	all, err := v.List(ctx)
	if err != nil {
		return Summary{}, err
	}
	for _, s := range slices.Backward(all) {
		if name == "" || s.Name == name {
			return s, nil
		}
	}
	if name == "" {
		return Summary{}, errors.New("no backup there was finished. Run hearth store backup again: it goes on from what was copied")
	}
	return Summary{}, fmt.Errorf("there is no whole backup %.80q. List them with: hearth store backups", name)
}

func (v *Vault) writePart(ctx context.Context, key string, items []item) error {
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	lines := json.NewEncoder(zip)
	for _, it := range items {
		_ = lines.Encode(it)
	}
	_ = zip.Close()
	return store.Put(ctx, v.store, key, packed.Bytes())
}

func (v *Vault) readPart(ctx context.Context, key string) (items []item, _ error) {
	packed, _, err := v.store.Get(ctx, key)
	var zip *gzip.Reader
	if err == nil {
		zip, err = gzip.NewReader(bytes.NewReader(packed))
	}
	for lines := json.NewDecoder(zip); err == nil; {
		var it item
		if err = lines.Decode(&it); err == nil {
			items = append(items, it)
		}
	}
	if err != io.EOF {
		return nil, fmt.Errorf("reading the backup's %s: %w", key, err)
	}
	return items, nil
}

// items returns all of a whole backup's.
func (v *Vault) items(ctx context.Context, s Summary) (all []item, _ error) {
	for number := range s.Parts {
		items, err := v.readPart(ctx, partKey(s.Name, number))
		if err != nil {
			return nil, err
		}
		all = append(all, items...)
	}
	return all, nil
}

// read returns a value's bytes, which it checks.
func (v *Vault) read(ctx context.Context, sum blob.ID) ([]byte, error) {
	data, _, err := v.store.Get(ctx, dataKey(sum))
	if err == nil && blob.Sum(data) != sum {
		err = errors.New("it is damaged")
	}
	if err != nil {
		return nil, fmt.Errorf("reading the backup's %s: %s", dataKey(sum), err.Error())
	}
	return data, nil
}

// data returns the names of all that the vault has.
func (v *Vault) data(ctx context.Context) (map[blob.ID]bool, error) {
	names := map[blob.ID]bool{}
	for entry, err := range store.All(ctx, v.store, dataFolder) {
		if err != nil {
			return nil, err
		}
		names[blob.ID(path.Base(entry.Key))] = true
	}
	return names, nil
}

// Prune deletes all but so many of the newest whole backups, the unfinished ones before the newest, and the data that only those had.
func (v *Vault) Prune(ctx context.Context, keep int, progress upkeep.Progress) error {
	all, err := v.List(ctx)
	if err != nil || len(all) == 0 {
		return err
	}
	kept := map[string]bool{}
	for i, s := range all {
		if kept[s.Name] = i >= len(all)-keep; !kept[s.Name] {
			err = errors.Join(err, v.store.Delete(ctx, summaryFolder+s.Name+".json"))
		}
	}
	if err != nil {
		return err
	}
	unused, err := v.data(ctx)
	parts, partsErr := store.List(ctx, v.store, partFolder)
	if err := errors.Join(err, partsErr); err != nil {
		return err
	}
	var doomed []string
	for _, key := range parts {
		if name := path.Base(path.Dir(key)); !kept[name] && name < all[len(all)-1].Name {
			doomed = append(doomed, key)
			continue
		}
		items, err := v.readPart(ctx, key)
		if err != nil {
			return err
		}
		for _, it := range items {
			it.eachName(func(name blob.ID) { delete(unused, name) })
		}
	}
	for name := range unused {
		doomed = append(doomed, dataKey(name))
	}
	return each(ctx, doomed, "Deleting old backups", progress, func(string) int64 { return 0 }, v.store.Delete)
}

// eachName calls do with all that the item needs of the vault's data.
func (it item) eachName(do func(blob.ID)) {
	for _, v := range it.Values {
		do(v.Sum)
		for _, chunk := range v.Chunks {
			do(chunk)
		}
	}
}

// each works through tasks, several at a time, until one fails.
func each[T any](
	ctx context.Context, tasks []T, step string, progress upkeep.Progress, size func(T) int64, do func(context.Context, T) error,
) error {
	// A task costs about as much as this many bytes.
	const taskCost = 64 << 10
	var total int64
	for _, task := range tasks {
		total += size(task) + taskCost
	}
	var done atomic.Int64
	work, inner := errgroup.WithContext(ctx)
	work.SetLimit(atOnce)
	for _, task := range tasks {
		if inner.Err() != nil {
			break
		}
		work.Go(func() error {
			defer func() { progress(step, float64(done.Add(size(task)+taskCost))/float64(total)) }()
			return do(inner, task)
		})
	}
	return cmp.Or(work.Wait(), ctx.Err())
}

func isState(key string) bool { return strings.HasPrefix(key, layout.Root) }
