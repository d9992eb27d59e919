package catalog_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
)

func TestReplacingTheClustersTokenLeavesThoseOfOperators(t *testing.T) {
	c := catalogtest.New(t)
	// Tokens are in the order of their hashes, so with this many, some come before the cluster's.
	secrets := make([]string, 20)
	for i := range secrets {
		c.Edit(func(tx *catalog.Tx) (err error) {
			_, secrets[i], err = tx.CreateOperator(fmt.Sprint("operator", i), time.Time{})
			return err
		})
	}
	c.Edit(func(tx *catalog.Tx) error { return tx.Bootstrap("the next token", true) })
	s := c.Snapshot()
	if s.Authenticate(catalogtest.OperatorToken) != nil || !s.Authenticate("the next token").IsClusters() {
		t.Error("the cluster's token was not replaced")
	}
	for i, secret := range secrets {
		if s.Authenticate(secret) == nil {
			t.Errorf("operator%d has lost their token", i)
		}
	}
	if err := c.Update(t.Context(), func(tx *catalog.Tx) error { return tx.Bootstrap(secrets[0], true) }); err == nil {
		t.Error("a personal token became the cluster's")
	}
}
