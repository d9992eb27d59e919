package catalog_test

import (
	"fmt"
	"testing"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
	"github.com/hearth-workers/hearth/internal/catalog/route"
)

func TestOneMoreRouteOrDomainLeavesTheOthersUnwritten(t *testing.T) {
	c := catalogtest.New(t)
	c.Deploy("app")
	key := c.KeyOf("app")
	add := func(i int) {
		c.Edit(func(tx *catalog.Tx) error {
			if _, err := tx.ClaimZone(key.Account(), "shop.test"); err != nil {
				return err
			}
			return tx.AddDomain(key, catalog.Claim{Pattern: route.Pattern{Host: fmt.Sprint("domain", i, ".shop.test")}}, false)
		})
		c.Edit(func(tx *catalog.Tx) error {
			pattern, err := route.Parse(fmt.Sprint("route", i, ".shop.test/*"))
			if err != nil {
				return err
			}
			return tx.AddRoute(key, catalog.Claim{Pattern: pattern})
		})
	}
	add(0)
	before := c.Snapshot()
	add(1)
	for _, host := range []string{"domain0.shop.test", "route0.shop.test"} {
		if site := before.Sites.Get(host); site == nil || site != c.Snapshot().Sites.Get(host) {
			t.Errorf("the row of %s was written again, or never", host)
		}
	}
	c.Edit(func(tx *catalog.Tx) error { return tx.RemoveDomain(key, "domain0.shop.test") })
	if count := c.Snapshot().Sites.Len(); count != 3 {
		t.Errorf("%d hostnames are left, not 3", count)
	}
}
