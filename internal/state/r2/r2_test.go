package r2

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hearth-workers/hearth/internal/state/chunks"
	"github.com/hearth-workers/hearth/internal/state/values"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/memory"
)

// meddled is a store that lets a test act just before a change.
type meddled struct {
	memory.Store
	before func(key string) error
	scans  atomic.Int64
	// isLikeS3 keeps it from skimming.
	isLikeS3 bool
}

func (m *meddled) meddle(key string) error {
	// Summaries are changed in the background.
	if strings.Contains(key, "/summaries/") || m.before == nil {
		return nil
	}
	return m.before(key)
}

func (m *meddled) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
	if err := m.meddle(key); err != nil {
		return "", err
	}
	return m.Store.Write(ctx, key, value, only)
}

func (m *meddled) Delete(ctx context.Context, key string) error {
	if err := m.meddle(key); err != nil {
		return err
	}
	return m.Store.Delete(ctx, key)
}

func (m *meddled) DeleteIf(ctx context.Context, key, tag string) error {
	return errors.Join(m.meddle(key), m.Store.DeleteIf(ctx, key, tag))
}

func (m *meddled) Scan(ctx context.Context, prefix, after string, limit int) ([]store.Entry, error) {
	m.scans.Add(1)
	return m.Store.Scan(ctx, prefix, after, limit)
}

func (m *meddled) Skim(ctx context.Context, prefix, after, delimiter string, limit int) ([]store.Entry, error) {
	if m.isLikeS3 {
		return nil, errors.ErrUnsupported
	}
	m.scans.Add(1)
	return m.Store.Skim(ctx, prefix, after, delimiter, limit)
}

// onceBefore runs act before the first change to a key that has a part.
func (m *meddled) onceBefore(part string, act func()) {
	m.before = func(key string) error {
		if strings.Contains(key, part) {
			m.before = nil
			act()
		}
		return nil
	}
}

func newR2(t *testing.T, isRemote bool) (Bucket, *meddled) {
	s := new(meddled)
	copies, err := chunks.Open(s, t.TempDir())
	check(t, err)
	all := New(Config{
		Store: s, Chunks: copies, IsRemote: isRemote,
		SpaceOf:         func(string) catalog.Space { return catalog.Space{} },
		IsBeingRestored: func(string) bool { return false },
	})
	return all.Of(&catalog.Resource{Account: "a", ID: "bucket"}), s
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func putText(t *testing.T, objects Bucket, key, text string) *layout.Record {
	t.Helper()
	record, err := objects.Put(t.Context(), key, values.Content{Body: strings.NewReader(text), Size: int64(len(text))}, layout.Metadata{}, layout.Condition{})
	check(t, err)
	return record
}

// uploadTwoParts returns an upload that is ready to be completed, and its parts.
func uploadTwoParts(t *testing.T, objects Bucket) (Upload, []Chosen) {
	id, err := objects.BeginUpload(t.Context(), "key", layout.Metadata{}, layout.Condition{})
	check(t, err)
	upload, err := objects.FindUpload(t.Context(), "key", id)
	check(t, err)
	var parts []Chosen
	for number := 1; number <= 2; number++ {
		etag, err := upload.PutPart(t.Context(), number, values.Content{Body: bytes.NewReader(make([]byte, minPart)), Size: minPart})
		check(t, err)
		parts = append(parts, Chosen{number, etag})
	}
	return upload, parts
}

func TestOnlyOneChoiceOfPartsCompletesAnUpload(t *testing.T) {
	objects, s := newR2(t, false)
	upload, parts := uploadTwoParts(t, objects)
	var second error
	s.onceBefore("/files/", func() { _, second = upload.Complete(t.Context(), parts[:1], layout.Condition{}) })
	whole, err := upload.Complete(t.Context(), parts, layout.Condition{})
	check(t, err)
	if !errors.Is(second, ErrNoUpload) {
		t.Errorf("the second completion got %v", second)
	}
	check(t, objects.Send(t.Context(), io.Discard, whole, 0, whole.Size))
}

func TestACompletedUploadIsNotListedIfItsRecordsStay(t *testing.T) {
	objects, s := newR2(t, false)
	upload, parts := uploadTwoParts(t, objects)
	s.onceBefore("/files/", func() {
		s.before = func(string) error { return errors.New("the store is down") }
	})
	_, err := upload.Complete(t.Context(), parts, layout.Condition{})
	check(t, err)
	if open, err := objects.Uploads(t.Context()); err != nil || len(open) > 0 {
		t.Errorf("still listed: %v, %v", open, err)
	}
}

func TestAConditionalDeleteSparesAFreshWrite(t *testing.T) {
	for _, tombstones := range []bool{false, true} {
		objects, s := newR2(t, tombstones)
		old := putText(t, objects, "key", "old")
		s.onceBefore("/files/", func() { putText(t, objects, "key", "fresh") })
		if err := objects.Delete(t.Context(), "key", layout.Condition{Match: []string{old.ETag}}); !errors.Is(err, store.ErrConflict) {
			t.Errorf("the delete got %v", err)
		}
		_, err := objects.Head(t.Context(), "key")
		check(t, err)
	}
}

func TestAListingPassesManyTombstonesInFewRequests(t *testing.T) {
	objects, s := newR2(t, true)
	for i := range 2500 {
		key := fmt.Sprint("gone/", i)
		putText(t, objects, key, "")
		check(t, objects.Delete(t.Context(), key, layout.Condition{}))
	}
	putText(t, objects, "kept", "")
	for isLikeS3, most := range map[bool]int64{true: 5, false: 7} {
		s.isLikeS3 = isLikeS3
		s.scans.Store(0)
		page, err := objects.List(t.Context(), values.Query{Limit: 1, Delimiter: "/"})
		check(t, err)
		if len(page.Objects) != 1 || len(page.Prefixes) > 0 || s.scans.Load() > most {
			t.Errorf("got %+v in %d requests", page, s.scans.Load())
		}
	}
}

func TestPagesWithADelimiterListWhatTheBucketHas(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	parts := []string{"a", "2", "f", "/", "/", "é", "-", strings.Repeat("x", 95)}
	text := func(most int) (made string) {
		for range random.IntN(most + 1) {
			made += parts[random.IntN(len(parts))]
		}
		return made
	}
	for round := range 200 {
		objects, s := newR2(t, round%3 > 0)
		s.isLikeS3 = round%3 == 2
		isKept := map[string]bool{}
		for range 40 {
			key := "k" + text(4)
			putText(t, objects, key, "")
			isKept[key] = random.IntN(2) == 0
			if !isKept[key] {
				check(t, objects.Delete(t.Context(), key, layout.Condition{}))
			}
		}
		q := values.Query{Prefix: "k" + text(1), Delimiter: text(2), Limit: 1 + random.IntN(6)}
		var want, got []string
		for key := range isKept {
			if rest, hasPrefix := strings.CutPrefix(key, q.Prefix); hasPrefix && isKept[key] {
				if folder, _, isInFolder := strings.Cut(rest, q.Delimiter); isInFolder && q.Delimiter != "" {
					key = q.Prefix + folder + q.Delimiter
				}
				want = append(want, key)
			}
		}
		for isLast := false; !isLast; isLast = q.Token == "" {
			page, err := objects.List(t.Context(), q)
			check(t, err)
			got = append(got, page.Prefixes...)
			for _, object := range page.Objects {
				got = append(got, object.Key)
			}
			q.Token = page.Token
		}
		slices.Sort(want)
		slices.Sort(got)
		if want = slices.Compact(want); !slices.Equal(got, want) {
			t.Fatalf("round %d, %+v:\ngot  %q\nwant %q", round, q, got, want)
		}
	}
}
