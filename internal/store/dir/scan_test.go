package dir

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/store"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// withKeys opens a store that has these, and whose top folder was last changed a minute ago.
func withKeys(t *testing.T, keys []string) *Store {
	s, err := Open(t.TempDir())
	must(t, err)
	for _, key := range keys {
		path := filepath.Join(s.root, key)
		must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must(t, os.WriteFile(path, nil, 0o600))
	}
	must(t, os.Chtimes(s.root, time.Time{}, time.Now().Add(-time.Minute)))
	return s
}

func scanKeys(t *testing.T, s *Store, prefix, after string, limit int) (keys []string) {
	entries, err := s.Scan(t.Context(), prefix, after, limit)
	must(t, err)
	for _, e := range entries {
		keys = append(keys, e.Key)
	}
	return keys
}

func TestAPageIsTheKeysInOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	// These letters sort on both sides of the slash.
	word := func() (text string) {
		for range 1 + random.IntN(5) {
			text += string("-0a~"[random.IntN(4)])
		}
		return text
	}
	var keys []string
	for range 1500 {
		key := word() + "!"
		for range random.IntN(3) {
			key = word() + "/" + key
		}
		keys = append(keys, key)
	}
	slices.Sort(keys)
	keys = slices.Compact(keys)
	s := withKeys(t, keys)
	partOfAKey := func(longest int) string {
		key := keys[random.IntN(len(keys))]
		return key[:random.IntN(min(len(key), longest)+1)]
	}
	for range 500 {
		prefix := partOfAKey(4)
		after := partOfAKey(100)
		limit := 1 + random.IntN(20)
		want := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !strings.HasPrefix(key, prefix) || key <= after })
		if got := scanKeys(t, s, prefix, after, limit); !slices.Equal(got, want[:min(len(want), limit)]) {
			t.Fatalf("%d with the prefix %q after %q: %q", limit, prefix, after, got)
		}
	}
}

func TestAKeptListingHidesNoChangeByAnotherProcess(t *testing.T) {
	var keys []string
	for i := range minKept {
		keys = append(keys, fmt.Sprint("old", i))
	}
	s := withKeys(t, keys)
	other, err := Open(s.root)
	must(t, err)
	scanKeys(t, s, "", "", 1)
	if s.listings.bytes == 0 {
		t.Fatal("the listing was not kept")
	}
	for i := range 50 {
		key := fmt.Sprint("new", i)
		must(t, store.Put(t.Context(), other, key, nil))
		if got := scanKeys(t, s, key, "", 1); !slices.Equal(got, []string{key}) {
			t.Fatalf("after the write of %s: %q", key, got)
		}
	}
}
