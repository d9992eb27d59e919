package store_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/dir"
	"github.com/hearth-workers/hearth/internal/store/memory"
	"github.com/hearth-workers/hearth/internal/store/s3"
)

func TestDir(t *testing.T) {
	root := t.TempDir()
	contract(t, func() (store.Backend, error) { return dir.Open(root) })

	s, _ := dir.Open(root)
	if _, _, err := s.Get(t.Context(), "../outside"); err == nil || errors.Is(err, store.ErrNotFound) {
		t.Errorf("a key that leaves the store: %v", err)
	}
	testbed.Must(t, os.RemoveAll(root))
	if _, _, err := s.Get(t.Context(), "a"); err == nil || errors.Is(err, store.ErrNotFound) {
		t.Errorf("a store that is gone must not look empty: %v", err)
	}
}

// The store that other packages' unit tests use must behave like the real ones.
func TestMemory(t *testing.T) {
	shared := new(memory.Store)
	contract(t, func() (store.Backend, error) { return shared, nil })
}

func TestS3(t *testing.T) {
	if testing.Short() {
		t.Skip("needs SeaweedFS. Run scripts/test")
	}
	server := testbed.StartS3(t)
	testbed.UseEnv(t, server.Env)
	contract(t, func() (store.Backend, error) { return s3.Open(t.Context(), server.URL) })

	behind, _ := url.Parse(os.Getenv("AWS_ENDPOINT_URL"))
	for _, header := range []string{"If-Match", "If-None-Match"} {
		careless := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(behind)
			r.Out.Header = http.Header{"If-Match": r.In.Header["If-Match"], "If-None-Match": r.In.Header["If-None-Match"]}
			r.Out.Header.Del(header)
		}})
		defer careless.Close()
		t.Setenv("AWS_ENDPOINT_URL", careless.URL)
		s, err := s3.Open(t.Context(), server.URL)
		if err == nil {
			err = store.CheckConditions(t.Context(), s)
		}
		testbed.Contains(t, err, "ignores "+header)
		if err := s.DeleteIf(t.Context(), "any", `"tag"`); errors.Is(err, errors.ErrUnsupported) != (header == "If-Match") {
			t.Errorf("a conditional delete, on a server that ignores %s: %v", header, err)
		}
	}
}

func deletesConditionally(t *testing.T, open func() (store.Backend, error)) {
	ctx := t.Context()
	s, err := open()
	testbed.Must(t, err)
	const key = "conditional/delete"
	outdated, err := s.Write(ctx, key, []byte("first"), store.Nothing)
	testbed.Must(t, err)
	current, err := s.Write(ctx, key, []byte("second"), store.Condition(outdated))
	testbed.Must(t, err)
	if err := s.DeleteIf(ctx, key, outdated); !errors.Is(err, store.ErrConflict) {
		t.Errorf("a delete with an outdated tag: %v", err)
	}
	testbed.Must(t, s.DeleteIf(ctx, key, current))
	if _, _, err := s.Get(ctx, key); !errors.Is(err, store.ErrNotFound) {
		t.Errorf("a read after a delete: %v", err)
	}
}

func skims(t *testing.T, open func() (store.Backend, error)) {
	s, err := open()
	testbed.Must(t, err)
	all := []string{"a", "b--1", "b--2", "b--3--1", "b-x", "c--", "c--1", "d"}
	for _, name := range append(all, "-") {
		testbed.Must(t, store.Put(t.Context(), s, "skimmed/x--"+name, nil))
	}
	for _, limit := range []int{2, 100} {
		entries, err := s.Skim(t.Context(), "skimmed/x--", "skimmed/x---", "--", limit)
		if _, isS3 := s.(*s3.Store); isS3 && errors.Is(err, errors.ErrUnsupported) {
			break
		}
		testbed.Must(t, err)
		var got []string
		for _, entry := range entries {
			got = append(got, strings.TrimPrefix(entry.Key, "skimmed/x--"))
		}
		want := []string{"a", "b--1", "b-x", "c--", "d"}
		if want = want[:min(limit, len(want))]; !slices.Equal(got, want) {
			t.Errorf("skimming gave %q, want %q", got, want)
		}
	}
	testbed.Must(t, store.DeleteAll(t.Context(), s, "skimmed/"))
}

func contract(t *testing.T, open func() (store.Backend, error)) {
	deletesConditionally(t, open)
	skims(t, open)
	ctx := t.Context()
	is := func(err, want error) {
		t.Helper()
		if !errors.Is(err, want) {
			t.Fatalf("got %v, want %v", err, want)
		}
	}
	swap := func(s store.Backend, key string, value []byte, tag string) error {
		written, err := s.Write(ctx, key, value, store.Condition(tag))
		if _, read, _ := s.Get(ctx, key); err == nil && key != "counter" && read != written {
			t.Errorf("a write gave the tag %s, and a read %s", written, read)
		}
		return err
	}
	s, err := open()
	is(err, nil)
	_, _, err = s.Get(ctx, "a/1")
	is(err, store.ErrNotFound)
	is(store.Create(ctx, s, "a/1", []byte("one")), nil)
	is(store.Create(ctx, s, "a/1", []byte("two")), store.ErrConflict)
	_, tag, err := s.Get(ctx, "a/1")
	is(err, nil)
	is(swap(s, "a/1", []byte("three"), tag), nil)
	is(swap(s, "a/1", []byte("four"), tag), store.ErrConflict)
	is(swap(s, "a/absent", []byte("five"), tag), store.ErrConflict)
	if value, _, _ := s.Get(ctx, "a/1"); string(value) != "three" {
		t.Fatalf("got %q", value)
	}

	for _, key := range []string{"a/b/2", "a/empty", "ab/3"} {
		is(store.Put(ctx, s, key, nil), nil)
	}
	is(s.Delete(ctx, "a/1"), nil)
	is(s.Delete(ctx, "a/1"), nil)
	for folder, want := range map[string][]string{"a/": {"a/b/2", "a/empty"}, "none/": nil} {
		if keys, err := store.List(ctx, s, folder); err != nil || !slices.Equal(keys, want) {
			t.Fatalf("%s: got %q (%v)", folder, keys, err)
		}
	}

	sorted := []string{"order/a!", "order/a-2f!", "order/a0", "order/ab/b", "order/ab/c/d", "order/b~41!"}
	for _, key := range sorted {
		is(store.Put(ctx, s, key, []byte(key)), nil)
	}
	for from, after := range append([]string{""}, sorted...) {
		entries, err := s.Scan(ctx, "order/a", after, 2)
		is(err, nil)
		want := sorted[min(from, 5):min(from+2, 5)]
		if !slices.EqualFunc(entries, want, func(e store.Entry, key string) bool { return e.Key == key && e.Size == int64(len(key)) }) {
			t.Errorf("after %q: got %v, want %q", after, entries, want)
		}
	}
	mixed := []string{"mixed/a!", "mixed/a.json", "mixed/a/b", "mixed/a/c/d", "mixed/a0"}
	for _, key := range mixed {
		is(store.Put(ctx, s, key, nil), nil)
	}
	var paged []string
	for after := ""; len(paged) <= len(mixed); {
		entries, err := s.Scan(ctx, "mixed/", after, 1)
		is(err, nil)
		if len(entries) == 0 {
			break
		}
		after = entries[0].Key
		paged = append(paged, after)
	}
	slices.Sort(paged)
	if !slices.Equal(paged, mixed) {
		t.Errorf("paging gave %q", paged)
	}

	const writers, rounds = 6, 10
	is(store.Create(ctx, s, "counter", []byte("0")), nil)
	var created atomic.Int32
	var racing sync.WaitGroup
	for range writers {
		own, err := open()
		is(err, nil)
		racing.Go(func() {
			for round := 0; round < rounds && !t.Failed(); {
				if store.Create(ctx, own, fmt.Sprint("race/", round), []byte("x")) == nil {
					created.Add(1)
				}
				value, tag, _ := own.Get(ctx, "counter")
				n, _ := strconv.Atoi(string(value))
				if err := swap(own, "counter", []byte(strconv.Itoa(n+1)), tag); err == nil {
					round++
				} else if !errors.Is(err, store.ErrConflict) {
					t.Error(err)
				}
			}
		})
	}
	racing.Wait()
	if value, _, _ := s.Get(ctx, "counter"); string(value) != strconv.Itoa(writers*rounds) || created.Load() != rounds {
		t.Fatalf("the counter is at %s, and %d of %d races had a winner", value, created.Load(), rounds)
	}
}
