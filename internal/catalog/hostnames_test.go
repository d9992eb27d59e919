package catalog_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/memory"
)

// addPlatform makes an account with a zone, and custom hostnames in that.
func addPlatform(c *catalogtest.Catalog, name string, hosts ...string) (account catalog.Account, last *catalog.Hostname) {
	c.Edit(func(tx *catalog.Tx) (err error) {
		if account, err = tx.CreateAccount(name); err != nil {
			return err
		}
		zone, err := tx.SetZone(account.ID, name+".test", catalog.ZoneSettings{})
		for _, host := range hosts {
			if err == nil {
				last, err = tx.AddHostname(zone.ID, host, catalog.HostnameSettings{})
			}
		}
		return err
	})
	return account, last
}

func TestAUsedProofCannotTakeANameBack(t *testing.T) {
	c := catalogtest.New(t)
	_, former := addPlatform(c, "former", "shop.customer.test")
	_, present := addPlatform(c, "present", "shop.customer.test")
	prove := func(h *catalog.Hostname) {
		if err := c.RecordFindings(t.Context(), []catalog.Finding{{Hostname: h}}); err != nil {
			t.Fatal(err)
		}
	}
	prove(former)
	prove(present)
	var edited *catalog.Hostname
	c.Edit(func(tx *catalog.Tx) (err error) {
		edited, err = tx.EditHostname(former.Key(), func(*catalog.HostnameSettings) {})
		return err
	})
	prove(former)
	if edited.Proof() == former.Proof() || c.Snapshot().ActiveHostname(present.Name).Zone != present.Zone {
		t.Error("the earlier proof still counts")
	}
	prove(edited)
	if c.Snapshot().ActiveHostname(present.Name).Zone != former.Zone {
		t.Error("the new proof does not count")
	}
}

// watchedStore calls a function before each write.
type watchedStore struct {
	store.Backend
	beforeWrite func()
}

func (s *watchedStore) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
	s.beforeWrite()
	return s.Backend.Write(ctx, key, value, only)
}

func TestARestoredHostnameIsNeverWithoutItsZone(t *testing.T) {
	var hosts []string
	for i := range 200 {
		hosts = append(hosts, fmt.Sprint("shop", i, ".saas.test"))
	}
	from := catalogtest.New(t)
	account, last := addPlatform(from, "saas", hosts...)
	watched := &watchedStore{Backend: new(memory.Store), beforeWrite: func() {}}
	to := catalogtest.On(t, watched)
	watched.beforeWrite = func() {
		if now := to.Snapshot(); now.Hostnames.Len() > 0 && now.ZoneByID(last.Zone) == nil {
			t.Error("a node would delete the hostnames as orphans")
		}
	}
	if err := to.Transplant(t.Context(), &account, from.Snapshot().Only(account.ID)); err != nil || to.Snapshot().Hostnames.Len() != len(hosts) {
		t.Errorf("%d hostnames were restored: %v", to.Snapshot().Hostnames.Len(), err)
	}
}
