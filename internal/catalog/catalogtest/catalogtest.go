// Package catalogtest makes catalogs for unit tests, on a store in memory.
package catalogtest

import (
	"log/slog"
	"testing"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
	"github.com/hearth-workers/hearth/internal/store/memory"
)

// OperatorToken is the secret of the first account's token.
const OperatorToken = "operator-secret"

// Key is the cluster key of every catalog here.
func Key() clusterkey.Key {
	key, _ := clusterkey.Parse("a-key-for-tests-only")
	return key
}

// Catalog is one node's catalog.
type Catalog struct {
	*catalog.Catalog
	Store store.Backend
	t     *testing.T
}

// New returns a catalog that has its first account.
func New(t *testing.T) *Catalog { return On(t, new(memory.Store)) }

// On is New on a store, which other catalogs may share.
func On(t *testing.T, s store.Backend) *Catalog {
	t.Helper()
	c := &Catalog{Store: s, t: t}
	blobs, err := blob.Open(s, t.TempDir())
	c.must(err)
	c.Catalog, err = catalog.Open(t.Context(), s, blobs, Key(), slog.New(slog.DiscardHandler))
	c.must(err)
	c.Edit(func(tx *catalog.Tx) error { return tx.Bootstrap(OperatorToken, true) })
	return c
}

func (c *Catalog) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// Edit commits a change, or ends the test.
func (c *Catalog) Edit(edit func(*catalog.Tx) error) {
	c.t.Helper()
	c.must(c.Update(c.t.Context(), edit))
}

// SetSuspended suspends or resumes the first account.
func (c *Catalog) SetSuspended(isSuspended bool) {
	c.Edit(func(tx *catalog.Tx) error {
		_, err := tx.EditAccount(tx.FirstAccount(), func(account *catalog.Account) { account.Suspended = isSuspended })
		return err
	})
}

// KeyOf is the key of the first account's Worker of that name.
func (c *Catalog) KeyOf(name string) catalog.WorkerKey {
	return catalog.KeyOf(c.Snapshot().FirstAccount(), name)
}

// Upload adds a version of a Worker, with Durable Object classes of the given names. It does not make it live.
func (c *Catalog) Upload(name string, classes ...string) catalog.Ref {
	c.t.Helper()
	m := catalog.Manifest{Worker: c.KeyOf(name), Version: catalog.NewID()}
	for _, class := range classes {
		m.Classes = append(m.Classes, catalog.Class{ID: class, Name: class})
	}
	id, err := c.SaveManifest(c.t.Context(), m)
	c.must(err)
	c.Edit(func(tx *catalog.Tx) error {
		_, err := tx.AddVersion(m.Worker, catalog.Version{ID: m.Version, Manifest: id, Classes: m.UniqueKeys()})
		return err
	})
	return catalog.Ref{Worker: m.Worker, Manifest: id}
}

// GoLive gives an uploaded version all the traffic.
func (c *Catalog) GoLive(ref catalog.Ref) {
	c.t.Helper()
	m, err := c.Manifest(c.t.Context(), ref.Manifest)
	c.must(err)
	c.Edit(func(tx *catalog.Tx) error {
		_, err := tx.Deploy(ref.Worker, catalog.Deployment{Traffic: []catalog.Traffic{{Version: m.Version, Percent: 100}}})
		return err
	})
}

// Deploy is Upload and then GoLive.
func (c *Catalog) Deploy(name string, classes ...string) catalog.Ref {
	c.t.Helper()
	ref := c.Upload(name, classes...)
	c.GoLive(ref)
	return ref
}
