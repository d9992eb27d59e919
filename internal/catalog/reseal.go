package catalog

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

// Sealed secrets are in manifests, in the rows of resources and tokens, and in every copy of those that the log,
// its archive and its checkpoints have. This file seals them all with the current key.

const (
	resealAtOnce = 16
	// deployTime is longer than a deploy takes from storing its manifest to its commit.
	deployTime = 2 * time.Minute
	// maxManifest is above the size of any.
	maxManifest = 32 << 20
)

// resealing is one run of Reseal.
type resealing struct {
	*Catalog
	prestart func(context.Context, WorkerKey, []Traffic)
	// replaced has the manifests that have been given a successor, by their IDs.
	replaced sync.Map
}

// Reseal leaves nothing in the store that the earlier key opens. A Worker that has secrets gets new
// manifests, and so new instances, which prestart may start. tellNodes must return once all nodes have the catalog.
func (c *Catalog) Reseal(ctx context.Context, prestart func(context.Context, WorkerKey, []Traffic), tellNodes func() error) error {
	r := &resealing{Catalog: c, prestart: prestart}
	// Other edits go on meanwhile, and can copy what was sealed before. So it ends with a pass that finds nothing.
	for found := true; found; {
		found = false
		for _, step := range []func(context.Context) (bool, error){
			r.resealResources,
			r.resealTokens,
			r.resealWorkers,
			func(context.Context) (bool, error) { return false, tellNodes() },
			r.resealLog,
			r.deleteOldManifests,
		} {
			changed, err := step(ctx)
			if err != nil {
				return err
			}
			found = found || changed
		}
	}
	return c.nameCurrentKey(ctx)
}

// inParallel reports whether any of the calls did.
func inParallel[T any](items []T, do func(T) (bool, error)) (bool, error) {
	var found atomic.Bool
	var work errgroup.Group
	work.SetLimit(resealAtOnce)
	for _, item := range items {
		work.Go(func() error {
			did, err := do(item)
			found.CompareAndSwap(false, did)
			return err
		})
	}
	err := work.Wait()
	return found.Load(), err
}

// resealedResource returns nil if a resource has nothing that the earlier key has sealed.
func (c *Catalog) resealedResource(r *Resource) *Resource {
	if r == nil || r.Secret == nil {
		return nil
	}
	next := *r
	next.Secret = new(*r.Secret)
	next.Secret.Sealed = c.key.Reseal(r.ID, r.Secret.Sealed)
	if bytes.Equal(next.Secret.Sealed, r.Secret.Sealed) {
		return nil
	}
	return &next
}

// resealRows replaces each row of a table for which resealed returns another, and reports whether there was any.
func resealRows[T any](ctx context.Context, c *Catalog, tableOf func(*Snapshot) *Table[T], resealed func(*T) *T) (bool, error) {
	s, err := c.Sync(ctx)
	if err != nil {
		return false, err
	}
	var keys []string
	for key, value := range tableOf(s).Prefix("") {
		if resealed(value) != nil {
			keys = append(keys, key)
		}
	}
	return inParallel(keys, func(key string) (bool, error) {
		return true, c.Update(ctx, func(tx *Tx) error {
			rows := tableOf(tx.Snapshot)
			if next := resealed(rows.Get(key)); next != nil {
				put(tx, rows, key, *next)
			}
			return nil
		})
	})
}

func (r *resealing) resealResources(ctx context.Context) (bool, error) {
	return resealRows(ctx, r.Catalog, func(s *Snapshot) *Table[Resource] { return &s.Resources }, r.resealedResource)
}

// resealedToken returns nil if the earlier key has not sealed a token's signing key.
func (c *Catalog) resealedToken(token *StoredToken) *StoredToken {
	if token == nil {
		return nil
	}
	next := StoredToken{Token: token.Token, Sealed: c.key.Reseal(token.ID, token.Sealed)}
	if bytes.Equal(next.Sealed, token.Sealed) {
		return nil
	}
	return &next
}

func (r *resealing) resealTokens(ctx context.Context) (bool, error) {
	return resealRows(ctx, r.Catalog, func(s *Snapshot) *Table[StoredToken] { return &s.Tokens }, r.resealedToken)
}

// resealBindings reports whether a manifest, as it is stored, had a secret that the earlier key sealed.
func (c *Catalog) resealBindings(m *Manifest) (changed bool) {
	for i := range m.Bindings {
		if b := &m.Bindings[i]; b.Sealed != nil {
			next := c.key.Reseal(string(m.Worker), b.Sealed)
			changed = changed || !bytes.Equal(next, b.Sealed)
			b.Sealed = next
		}
	}
	return changed
}

// resealedWorker returns a Worker with the history and the manifests that it should have. It stores those.
func (r *resealing) resealedWorker(ctx context.Context, w *Worker) (_ Worker, err error) {
	next := *w
	if w.History == "" {
		return next, nil
	}
	history, err := r.History(ctx, w)
	if err != nil {
		return next, err
	}
	successors := map[blob.ID]blob.ID{}
	for i := range history.Versions {
		v := &history.Versions[i]
		var m Manifest
		if err := r.readDocument(ctx, v.Manifest, &m); err != nil {
			return next, fmt.Errorf("the Worker %s: %w", w.Key.Name(), err)
		}
		if !r.resealBindings(&m) {
			continue
		}
		if successors[v.Manifest] == "" {
			if successors[v.Manifest], err = r.writeDocument(ctx, m); err != nil {
				return next, err
			}
		}
		r.replaced.Store(v.Manifest, true)
		v.Manifest = successors[v.Manifest]
	}
	if len(successors) == 0 {
		return next, nil
	}
	follow := func(traffic []Traffic) []Traffic {
		traffic = slices.Clone(traffic)
		for i, t := range traffic {
			traffic[i].Manifest = cmp.Or(successors[t.Manifest], t.Manifest)
		}
		return traffic
	}
	for i, d := range history.Deployments {
		history.Deployments[i].Traffic = follow(d.Traffic)
	}
	next.Live = follow(w.Live)
	next.History, err = r.writeDocument(ctx, history)
	return next, err
}

func (r *resealing) resealWorkers(ctx context.Context) (bool, error) {
	var workers []*Worker
	for _, w := range r.Snapshot().Workers.Prefix("") {
		workers = append(workers, w)
	}
	return inParallel(workers, func(w *Worker) (bool, error) {
		next, err := r.resealedWorker(ctx, w)
		if err != nil || next.History == w.History {
			return false, err
		}
		if !slices.Equal(next.Live, w.Live) {
			r.prestart(ctx, w.Key, next.Live)
		}
		return true, r.Update(ctx, func(tx *Tx) error {
			// One that has been deployed meanwhile is left for the next pass.
			if now := tx.Workers.Get(string(w.Key)); now != nil && now.History == w.History {
				edited := *now
				edited.History = next.History
				edited.Live = next.Live
				put(tx, &tx.Workers, string(w.Key), edited)
			}
			return nil
		})
	})
}

func (r *resealing) resealLog(ctx context.Context) (bool, error) {
	return r.rewriteHistory(ctx, r.resealLine)
}

// resealLine takes a change or an op, in JSON, and leaves all else in it as it is.
func (r *resealing) resealLine(line []byte) []byte {
	if !bytes.Contains(line, []byte(`"sealed"`)) {
		return line
	}
	for _, o := range opsIn(line) {
		var resource Resource
		var token StoredToken
		var old, next []byte
		switch tables := r.Snapshot(); {
		case o.Table == tables.Resources.name && json.Unmarshal(o.Value, &resource) == nil && resource.Secret != nil:
			old = resource.Secret.Sealed
			next = r.key.Reseal(resource.ID, old)
		case o.Table == tables.Tokens.name && json.Unmarshal(o.Value, &token) == nil:
			old = token.Sealed
			next = r.key.Reseal(token.ID, old)
		}
		line = bytes.ReplaceAll(line, base64.StdEncoding.AppendEncode(nil, old), base64.StdEncoding.AppendEncode(nil, next))
	}
	return line
}

// deleteOldManifests deletes those that no Worker has, and that the earlier key opens. If one may
// belong to a deploy that is under way, it waits for that, and reports true for another pass.
func (r *resealing) deleteOldManifests(ctx context.Context) (bool, error) {
	began := time.Now()
	s, err := r.Sync(ctx)
	needed := s.Blobs(ctx, r.store, func(_ WorkerKey, id blob.ID, failure error) { err = fmt.Errorf("%s: %w", id.Key(), failure) })
	if err != nil {
		return false, err
	}
	var entries []store.Entry
	for _, folder := range []string{blob.Folder, blob.Trash} {
		for e, err := range store.All(ctx, r.store, folder) {
			if err != nil {
				return false, err
			}
			if e.Size <= maxManifest && needed[blobAt(e.Key)] == "" {
				entries = append(entries, e)
			}
		}
	}
	mustWait, err := inParallel(entries, func(e store.Entry) (bool, error) {
		text, _, err := r.store.Get(ctx, e.Key)
		var m Manifest
		if errors.Is(err, store.ErrNotFound) || err == nil && (json.Unmarshal(text, &m) != nil || !r.resealBindings(&m)) {
			return false, nil
		}
		if _, isReplaced := r.replaced.Load(blobAt(e.Key)); err != nil || !isReplaced && began.Sub(e.Modified) < deployTime {
			return true, err
		}
		return false, r.store.Delete(ctx, e.Key)
	})
	if mustWait && err == nil {
		select {
		case <-time.After(deployTime / 8):
		case <-ctx.Done():
		}
	}
	return mustWait, err
}

// blobAt returns the ID of the blob at a key, which may be in the trash.
func blobAt(key string) blob.ID {
	if strings.HasPrefix(key, blob.Trash) {
		key = path.Dir(key)
	}
	return blob.ID(path.Base(key))
}
