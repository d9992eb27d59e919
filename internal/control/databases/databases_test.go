package databases

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// newDatabase returns one with a single write in its log, whose host never answers.
func newDatabase(t *testing.T, c *catalogtest.Catalog, id string) *Database {
	service := &Service{Catalog: c.Catalog, Store: c.Store}
	service.Call = func(context.Context, *catalog.Resource, invocation.Entry, *relay.Request) (*relay.Response, error) {
		return nil, errors.New("no host")
	}
	d := service.Open(&catalog.Resource{Account: "account", ID: id, Name: id, Created: time.Now()})
	var batch bytes.Buffer
	err := errors.Join(gzip.NewWriter(&batch).Close(),
		store.Put(t.Context(), c.Store, d.log.Folder+layout.LeaderFile, []byte(`{"node":"host","epoch":1,"from":1}`)))
	first := layout.LogFile{Position: layout.Position{Session: 1, Frame: 1}}
	if err := errors.Join(err, store.Put(t.Context(), c.Store, d.log.Folder+first.Name(), batch.Bytes())); err != nil {
		t.Fatal(err)
	}
	return d
}

func TestARestoreThatCannotBeDoneChangesNothing(t *testing.T) {
	c := catalogtest.New(t)
	d := newDatabase(t, c, "mine")
	own, _ := d.Bookmark(t.Context())
	others, _ := newDatabase(t, c, "other").Bookmark(t.Context())
	for bookmark, want := range map[string]string{
		others: "is no bookmark of the database",
		"now":  "is no bookmark of the database",
		d.bookmark(layout.Position{Session: 1, Frame: 2}): "does not have that moment",
		own: "the database did not answer",
	} {
		if _, _, err := d.Restore(t.Context(), bookmark); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", bookmark, err, want)
		}
	}
	if leader, _, err := d.log.Leader(t.Context()); err != nil || leader.Epoch != 1 {
		t.Errorf("the leader is %+v (%v)", leader, err)
	}
}

func TestAnImageIsNotInstalledOverAWriteThatItsCallerHasNotSeen(t *testing.T) {
	d := newDatabase(t, catalogtest.New(t), "mine")
	before, _ := d.position(t.Context())
	image, err := d.imageAt(t.Context(), before)
	if err != nil {
		t.Fatal(err)
	}
	_, err = d.replace(t.Context(), image, func(last layout.Position) bool { return last != before })
	if after, _ := d.position(t.Context()); !errors.Is(err, errMoved) || after != before {
		t.Errorf("it went from %v to %v (%v)", before, after, err)
	}
}

func TestHistoryGoesBackOnlyToTheRetention(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := catalogtest.New(t)
		d := newDatabase(t, c, "mine")
		made := time.Now()
		time.Sleep(c.Snapshot().Retention() + time.Hour)
		for ago, want := range map[time.Time]string{made.Add(-time.Second): "was made at", made.Add(time.Minute): "does not have that moment"} {
			if _, err := d.BookmarkAt(t.Context(), ago); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
		if got, err := d.BookmarkAt(t.Context(), made.Add(2*time.Hour)); err != nil || got != d.bookmark(layout.Position{Session: 1, Frame: 1}) {
			t.Errorf("within it: %s (%v)", got, err)
		}
	})
}
