package expiry

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/state/chunks"
	"github.com/hearth-workers/hearth/internal/state/r2"
	"github.com/hearth-workers/hearth/internal/state/values"
)

func TestRulesExpireOnlyWhatIsDueBelowTheirPrefix(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		must := func(_ any, err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		c := catalogtest.New(t)
		copies, err := chunks.Open(c.Store, t.TempDir())
		must(nil, err)
		e := &Expirer{Catalog: c.Catalog, Buckets: r2.New(r2.Config{
			Store: c.Store, Chunks: copies,
			SpaceOf:         func(string) catalog.Space { return catalog.Space{} },
			IsBeingRestored: func(string) bool { return false },
		})}
		afterADay := new(catalog.Transition)
		afterADay.Condition.MaxAge = (24 * time.Hour).Seconds()
		rules := []catalog.LifecycleRule{{Enabled: true, Expire: afterADay, Abort: afterADay}, {Expire: afterADay}}
		rules[0].Conditions.Prefix = "logs/"
		bucket := &catalog.Resource{Account: c.Snapshot().FirstAccount(), Kind: catalog.KindR2, ID: "bucket", Name: "bucket"}
		bucket.Bucket.Lifecycle = rules
		c.Edit(func(tx *catalog.Tx) error { return tx.PutResource(bucket) })
		objects := e.Buckets.Of(bucket)
		put := func(keys ...string) {
			for _, key := range keys {
				must(objects.Put(t.Context(), key, values.Content{Body: strings.NewReader("")}, layout.Metadata{}, layout.Condition{}))
				must(objects.BeginUpload(t.Context(), key, layout.Metadata{}, layout.Condition{}))
			}
		}

		put("logs/old", "logs/rewritten", "old")
		time.Sleep(25 * time.Hour)
		put("logs/rewritten")
		// As if it had been listed before that.
		must(nil, deleteIfStillDue(t.Context(), objects, "logs/rewritten", afterADay))
		c.SetSuspended(true)
		must(nil, e.Run(t.Context()))
		if page, err := objects.List(t.Context(), values.Query{Limit: 10}); err != nil || len(page.Objects) != 3 {
			t.Errorf("a suspended account has %+v left, with the error %v", page.Objects, err)
		}
		c.SetSuspended(false)
		must(nil, e.Run(t.Context()))

		page, err := objects.List(t.Context(), values.Query{Limit: 10})
		uploads, uploadsErr := objects.Uploads(t.Context())
		must(nil, errors.Join(err, uploadsErr))
		if len(page.Objects) != 2 || page.Objects[0].Key != "logs/rewritten" || page.Objects[1].Key != "old" || len(uploads) != 2 {
			t.Errorf("left are %+v, and the uploads %+v", page.Objects, uploads)
		}
	})
}
