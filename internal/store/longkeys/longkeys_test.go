package longkeys

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/memory"
)

func TestItListsAsAStoreWithNoLimitDoes(t *testing.T) {
	const longest = 38
	random := rand.New(rand.NewPCG(1, 2))
	text := func() string {
		var letters strings.Builder
		for range random.IntN(2 * longest) {
			letters.WriteByte("aaaaab!"[random.IntN(7)])
		}
		return letters.String()
	}
	inner := new(memory.Store)
	plain := new(memory.Store)
	s := New(inner, longest)
	for i := range 300 {
		key := text() + "z"
		for _, to := range []store.Store{s, plain} {
			if err := store.Put(t.Context(), to, key, []byte(key)); err != nil {
				t.Fatal(err)
			}
			if value, _, _ := to.Get(t.Context(), key); string(value) != key {
				t.Fatalf("%s has %q", key, value)
			}
			if i%10 == 0 {
				_ = to.Delete(t.Context(), key)
			}
		}
	}
	stored, _ := store.List(t.Context(), inner, "")
	if slices.ContainsFunc(stored, func(key string) bool { return len(key) > longest }) {
		t.Fatal("a stored key is too long")
	}
	for range 2000 {
		prefix := strings.Repeat("a", random.IntN(9))
		after := text()
		limit := 1 + random.IntN(60)
		got, _ := s.Scan(t.Context(), prefix, after, limit)
		want, _ := plain.Scan(t.Context(), prefix, after, limit)
		if !slices.EqualFunc(got, want, func(a, b store.Entry) bool { return a.Key == b.Key && a.Size == b.Size }) {
			t.Fatalf("%d of %q after %q: got %v, want %v", limit, prefix, after, got, want)
		}
	}
}
