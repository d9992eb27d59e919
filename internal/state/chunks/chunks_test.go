package chunks

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/memory"
)

const value = "0123456789abcdefghij"

type fixture struct {
	memory.Store
	t      *testing.T
	dir    string
	chunks []layout.Chunk
	reads  atomic.Int64
}

func (f *fixture) Get(ctx context.Context, key string) ([]byte, string, error) {
	f.reads.Add(1)
	return f.Store.Get(ctx, key)
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, dir: t.TempDir()}
	for at := 0; at < len(value); at += 4 {
		part := value[at : at+4]
		f.chunks = append(f.chunks, layout.NewChunk(part, []byte(part)))
		if err := store.Put(t.Context(), f, f.chunks[at/4].Key(), []byte(part)); err != nil {
			t.Fatal(err)
		}
	}
	return f
}

func (f *fixture) open() *Cache {
	c, err := Open(f, f.dir)
	if err != nil {
		f.t.Fatal(err)
	}
	return c
}

func (f *fixture) expect(c *Cache, from, to, reads int64) {
	f.t.Helper()
	var got strings.Builder
	err := c.NewReader().Copy(f.t.Context(), &got, "", f.chunks, from, to)
	if made := f.reads.Swap(0); err != nil || got.String() != value[from:to] || made != reads {
		f.t.Fatalf("%d to %d: got %q and %v, with %d reads of the store", from, to, &got, err, made)
	}
}

func TestEachChunkIsFetchedOnce(t *testing.T) {
	f := newFixture(t)
	c := f.open()
	f.expect(c, 5, 9, 2)
	f.expect(c, 0, 20, 3)
	for from := range int64(20) {
		for to := from + 1; to <= 20; to++ {
			f.expect(c, from, to, 0)
		}
	}
}

func TestCopiesFromAnEarlierRunAreChecked(t *testing.T) {
	f := newFixture(t)
	f.expect(f.open(), 0, 20, 5)
	if err := os.WriteFile(filepath.Join(f.dir, placeOf("", f.chunks[1]).name), []byte("oops"), 0o600); err != nil {
		t.Fatal(err)
	}
	f.expect(f.open(), 0, 20, 1)
}

func TestValuesAreReadWithNoDisk(t *testing.T) {
	f := newFixture(t)
	c := f.open()
	f.expect(c, 0, 20, 5)
	c.SetLimit(0)
	if left, _ := os.ReadDir(f.dir); len(left) > 0 {
		t.Fatalf("%d copies are left", len(left))
	}
	f.expect(c, 2, 18, 5)
}

func TestADamagedChunkIsNeverPassedOn(t *testing.T) {
	f := newFixture(t)
	var got strings.Builder
	if err := store.Put(t.Context(), f, f.chunks[0].Key(), []byte("oops")); err != nil {
		t.Fatal(err)
	}
	err := f.open().NewReader().Copy(t.Context(), &got, "", f.chunks, 0, 4)
	if err == nil || got.Len() > 0 {
		t.Fatalf("got %q and %v", &got, err)
	}
}
