package upkeep

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

// upload stores a version with some modules, and returns the edit that commits it.
func (f fixture) upload(worker catalog.WorkerKey, modules ...string) (manifest blob.ID, commit func(*catalog.Tx) error) {
	m := catalog.Manifest{Worker: worker, Version: catalog.NewID()}
	for _, code := range modules {
		m.Modules = append(m.Modules, catalog.Module{Content: catalog.Content{Data: []byte(code)}})
	}
	manifest, err := f.SaveManifest(f.t.Context(), m)
	if err != nil {
		f.t.Fatal(err)
	}
	return manifest, func(tx *catalog.Tx) error {
		_, err := tx.AddVersion(worker, catalog.Version{ID: m.Version, Manifest: manifest})
		return err
	}
}

func blobKey(code string) string { return blob.Sum([]byte(code)).Key() }

// deletedTenant makes an account that had these modules, and deletes it.
func (f fixture) deletedTenant(modules ...string) (id string) {
	f.Edit(func(tx *catalog.Tx) error {
		account, err := tx.CreateAccount("tenant")
		id = account.ID
		return err
	})
	_, commit := f.upload(catalog.KeyOf(id, "app"), modules...)
	f.Edit(commit)
	f.Edit(func(tx *catalog.Tx) error {
		_, err := tx.DeleteAccount(id)
		return err
	})
	return id
}

func (f fixture) purger(s store.Backend) *Purger {
	return &Purger{Store: s, Catalog: f.Catalog.Catalog, Log: slog.New(slog.DiscardHandler), PurgeCertificates: func(context.Context, string) error { return nil }}
}

func TestAnAccountIsPurgedAfterItsRetentionAndNothingOfAnothers(t *testing.T) {
	withStore(t, func(t *testing.T, f fixture) {
		_, commit := f.upload(f.KeyOf("app"), "shared")
		f.Edit(commit)
		id := f.deletedTenant("shared", "own")
		// A platform's records name its customers.
		f.Edit(func(tx *catalog.Tx) error {
			return tx.PutResource(&catalog.Resource{Account: tx.FirstAccount(), Kind: catalog.KindR2, ID: "bucket", Name: id})
		})
		state := f.put(layout.AccountPrefix(id)+"files/a", nil)
		purger := f.purger(f.Store)
		time.Sleep(catalog.DefaultRetention - time.Minute)
		purger.PurgeDue(t.Context())
		f.expectStored(true, blobKey("own"), state)
		time.Sleep(time.Minute)
		purger.PurgeDue(t.Context())
		f.expectStored(false, blobKey("own"), state)
		f.expectStored(true, blobKey("shared"))
		replayed, err := catalog.Load(t.Context(), f.Store, true)
		if err != nil || replayed.Accounts.Len() != 1 || replayed.Workers.Len() != 1 || replayed.Named(replayed.FirstAccount(), catalog.KindR2, "", id) == nil {
			t.Errorf("the log gives another catalog now: %v", err)
		}
	})
}

// onSetAside is a store that calls a function when a blob has been set aside.
type onSetAside struct {
	store.Backend
	key  string
	then func()
}

func (s onSetAside) Delete(ctx context.Context, key string) error {
	err := s.Backend.Delete(ctx, key)
	if key == s.key {
		s.then()
	}
	return err
}

func TestADeployOfTheSameCodeDuringAPurgeKeepsItOrFails(t *testing.T) {
	withStore(t, func(t *testing.T, f fixture) {
		f.deletedTenant("early", "late")
		time.Sleep(catalog.DefaultRetention)
		early, commitEarly := f.upload(f.KeyOf("early"), "early")
		late, _ := f.upload(f.KeyOf("late"), "late")
		f.purger(onSetAside{f.Store, blobKey("early"), func() { f.Edit(commitEarly) }}).PurgeDue(t.Context())
		f.expectStored(true, blobKey("early"))

		mayCommit := func(checked catalog.Checked) error {
			return f.Update(t.Context(), func(tx *catalog.Tx) error { return tx.NeedChecked(checked) })
		}
		if err := mayCommit(""); !errors.Is(err, catalog.ErrUnchecked) {
			t.Errorf("a commit with no check: %v", err)
		}
		if _, err := f.CheckUploads(t.Context(), late, new(catalog.Manifest)); err == nil || !strings.Contains(err.Error(), "Deploy again") {
			t.Errorf("the check of the late one: %v", err)
		}
		if checked, err := f.CheckUploads(t.Context(), early, new(catalog.Manifest)); errors.Join(err, mayCommit(checked)) != nil {
			t.Errorf("the check of a whole one: %v", err)
		}
	})
}
