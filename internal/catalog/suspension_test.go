package catalog_test

import (
	"testing"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
)

func TestARestoreOfAnAccountLiftsNoSuspension(t *testing.T) {
	c := catalogtest.New(t)
	key := c.Deploy("a").Worker
	account := c.Snapshot().Accounts.Get(key.Account())
	backedUp := c.Snapshot().Only(account.ID)
	c.Edit(func(tx *catalog.Tx) error {
		return tx.EditWorker(key, func(w *catalog.Worker) error {
			w.Suspended = true
			return nil
		})
	})
	c.SetSuspended(true)
	if err := c.Transplant(t.Context(), account, backedUp); err != nil {
		t.Fatal(err)
	}
	if s := c.Snapshot(); !s.IsAccountSuspended(account.ID) || !s.Workers.Get(string(key)).Suspended {
		t.Error("a suspension was lifted")
	}
}
