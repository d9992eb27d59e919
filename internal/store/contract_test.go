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

	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/dir"
	"github.com/hearth-workers/hearth/internal/store/s3"
	"github.com/hearth-workers/hearth/internal/testbed"
)

func TestDir(t *testing.T) {
	root := t.TempDir()
	contract(t, func() (store.Store, error) { return dir.Open(root) })

	s, _ := dir.Open(root)
	if _, _, err := s.Get(t.Context(), "../outside"); err == nil || errors.Is(err, store.ErrNotFound) {
		t.Errorf("a key that leaves the store: %v", err)
	}
	testbed.Must(t, os.RemoveAll(root))
	if _, _, err := s.Get(t.Context(), "a"); err == nil || errors.Is(err, store.ErrNotFound) {
		t.Errorf("a store that is gone must not look empty: %v", err)
	}
}

func TestS3(t *testing.T) {
	server := testbed.StartS3(t)
	for _, variable := range server.Env {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	contract(t, func() (store.Store, error) { return s3.Open(t.Context(), server.URL) })

	behind, _ := url.Parse(os.Getenv("AWS_ENDPOINT_URL"))
	for _, header := range []string{"If-Match", "If-None-Match"} {
		careless := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(behind)
			r.Out.Header = http.Header{"If-Match": r.In.Header["If-Match"], "If-None-Match": r.In.Header["If-None-Match"]}
			r.Out.Header.Del(header)
		}})
		defer careless.Close()
		t.Setenv("AWS_ENDPOINT_URL", careless.URL)
		_, err := s3.Open(t.Context(), server.URL)
		testbed.Contains(t, err, "ignores "+header)
	}
}

func contract(t *testing.T, open func() (store.Store, error)) {
	ctx := t.Context()
	is := func(err, want error) {
		t.Helper()
		if !errors.Is(err, want) {
			t.Fatalf("got %v, want %v", err, want)
		}
	}
	s, err := open()
	is(err, nil)
	_, _, err = s.Get(ctx, "a/1")
	is(err, store.ErrNotFound)
	is(s.Create(ctx, "a/1", []byte("one")), nil)
	is(s.Create(ctx, "a/1", []byte("two")), store.ErrConflict)
	_, tag, err := s.Get(ctx, "a/1")
	is(err, nil)
	is(s.Swap(ctx, "a/1", []byte("three"), tag), nil)
	is(s.Swap(ctx, "a/1", []byte("four"), tag), store.ErrConflict)
	is(s.Swap(ctx, "a/absent", []byte("five"), tag), store.ErrConflict)
	if value, _, _ := s.Get(ctx, "a/1"); string(value) != "three" {
		t.Fatalf("got %q", value)
	}

	for _, key := range []string{"a/b/2", "a/empty", "ab/3"} {
		is(store.Put(ctx, s, key, nil), nil)
	}
	is(s.Delete(ctx, "a/1"), nil)
	is(s.Delete(ctx, "a/1"), nil)
	for folder, want := range map[string][]string{"a/": {"a/b/2", "a/empty"}, "none/": nil} {
		if keys, err := s.List(ctx, folder); err != nil || !slices.Equal(keys, want) {
			t.Fatalf("%s: got %q (%v)", folder, keys, err)
		}
	}

	const writers, rounds = 6, 10
	is(s.Create(ctx, "counter", []byte("0")), nil)
	var created atomic.Int32
	var racing sync.WaitGroup
	for range writers {
		own, err := open()
		is(err, nil)
		racing.Go(func() {
			for round := 0; round < rounds && !t.Failed(); {
				if own.Create(ctx, fmt.Sprint("race/", round), []byte("x")) == nil {
					created.Add(1)
				}
				value, tag, _ := own.Get(ctx, "counter")
				n, _ := strconv.Atoi(string(value))
				if err := own.Swap(ctx, "counter", []byte(strconv.Itoa(n+1)), tag); err == nil {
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
