package catalog_test

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
)

var letsEncrypt = catalog.OrderLimits{Orders: 300, PerDomain: 50}

// order reports whether it was the order's turn. With a problem, the order fails.
func order(t *testing.T, c *catalogtest.Catalog, account, subject, problem string) bool {
	o := catalog.Order{Subject: subject, Account: account, Limits: letsEncrypt}
	if c.Update(t.Context(), func(tx *catalog.Tx) error { return tx.BeginOrder(o) }) != nil {
		return false
	}
	c.Edit(func(tx *catalog.Tx) error {
		if problem != "" {
			tx.FailOrder(o, problem)
		} else {
			tx.RecordIssued(o, catalog.Issued{Serial: "1", From: time.Now(), Expires: time.Now().Add(90 * 24 * time.Hour)})
		}
		return nil
	})
	return true
}

func withTenant(t *testing.T) *catalogtest.Catalog {
	c := catalogtest.New(t)
	c.Edit(func(tx *catalog.Tx) error {
		_, err := tx.CreateAccount("tenant")
		return err
	})
	return c
}

func TestOrdersUnderWayCountTowardTheirDomainUnlessTheyFail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for want, c := range map[int]*catalogtest.Catalog{25: withTenant(t), 50: catalogtest.New(t)} {
			for i := range 60 {
				if !order(t, c, "big", fmt.Sprint("failed", i, ".workers.com"), "no address") {
					t.Fatalf("%d failures have used up the domain's limit", i)
				}
			}
			begun := 0
			for i := range 60 {
				o := catalog.Order{Subject: fmt.Sprint("w", i, ".workers.com"), Account: "big", Limits: letsEncrypt}
				if c.Update(t.Context(), func(tx *catalog.Tx) error { return tx.BeginOrder(o) }) == nil {
					begun++
				}
			}
			if begun != want {
				t.Errorf("%d orders are under way, not %d", begun, want)
			}
		}
	})
}

func TestAnAccountThatIsAloneOrdersAtTheWholeRateAndLeavesAReserve(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := withTenant(t)
		count := 0
		fill := func(account string) (made int) {
			for order(t, c, account, fmt.Sprint("www.customer", count, ".com"), "") {
				count++
				made++
			}
			return made
		}
		atOnce := fill("big")
		time.Sleep(time.Hour)
		if got := []int{atOnce, fill("big"), fill("small")}; !slices.Equal(got, []int{150, 100, 30}) {
			t.Errorf("at once, an hour later, and for another account: %v", got)
		}
		for i := range 20 {
			fill(fmt.Sprint("other", i))
		}
		if count != 400 {
			t.Errorf("%d orders in an hour, where the CA allows 400", count)
		}
	})
}

func TestADomainsLimitHoldsBackNoRenewal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := catalogtest.New(t)
		count := 0
		for i := range 100 {
			if order(t, c, fmt.Sprint("account", i), fmt.Sprint("*.a", i, ".workers.com"), "") {
				count++
			}
		}
		if count != 50 || !order(t, c, "account0", "*.a0.workers.com", "") {
			t.Errorf("%d certificates, or no renewal", count)
		}
		due := func() int { return len(c.Snapshot().SubjectsToOrder(letsEncrypt, time.Now())) }
		time.Sleep(60 * 24 * time.Hour)
		early := due()
		time.Sleep(4 * 24 * time.Hour)
		if early != 0 || due() != 50 {
			t.Errorf("due after 60 days: %d; after 64: %d", early, due())
		}
	})
}

func TestANameThatFailsStaysWithinTheLimitOnFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := catalogtest.New(t)
		tries := 0
		for range 60 {
			if order(t, c, "account", "example.com", "no address") {
				tries++
			}
			c.Edit(func(tx *catalog.Tx) error {
				tx.HastenOrder("example.com")
				return nil
			})
			time.Sleep(time.Minute)
		}
		if tries != 9 {
			t.Errorf("%d tries in an hour, for an owner who asks each minute", tries)
		}
	})
}
