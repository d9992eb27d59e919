package s3gateway

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/memory"
)

// lossyStore loses the answer to one write of a record, as S3 may. Before the write is sent
// again, and so fails its condition, it lets another writer in.
type lossyStore struct {
	memory.Store
	meanwhile func()
	// says is the error for that write.
	says error
}

func (s *lossyStore) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
	tag, err := s.Store.Write(ctx, key, value, only)
	if meanwhile := s.meanwhile; meanwhile != nil && layout.IsRecord(value) {
		s.meanwhile = nil
		meanwhile()
		return "", s.says
	}
	return tag, err
}

func bucketInMemory(t *testing.T, s store.Backend) *Bucket {
	return openBucket(t, s, catalog.StorageOf(accountB))
}

const file = "v1/services/r2/file"

func large(letter string) string { return strings.Repeat(letter, 32<<10) }

func expectFile(t *testing.T, b *Bucket, want string) {
	t.Helper()
	defer func() {
		if recover() != nil {
			t.Fatal("the file's chunks are gone")
		}
	}()
	if w := send(b, b.accessKey, http.MethodGet, file, ""); w.Body.String() != want {
		t.Fatalf("got %d %.20q", w.Code, w.Body)
	}
}

func TestAWriteWhoseAnswerWasLostDestroysNothing(t *testing.T) {
	for name, test := range map[string]struct {
		says    error
		headers []string
		status  int
		holds   string
	}{
		"unconditional":     {store.ErrMaybeWritten, nil, http.StatusServiceUnavailable, "b"},
		"conditional":       {store.ErrMaybeWritten, []string{"If-None-Match", "*"}, http.StatusServiceUnavailable, "b"},
		"taken for refused": {store.ErrConflict, nil, http.StatusOK, "a"},
	} {
		t.Run(name, func(t *testing.T) {
			s := &lossyStore{says: test.says}
			b := bucketInMemory(t, s)
			s.meanwhile = func() { send(b, b.accessKey, http.MethodPut, file, large("b")) }
			if w := send(b, b.accessKey, http.MethodPut, file, large("a"), test.headers...); w.Code != test.status {
				t.Fatalf("got %d", w.Code)
			}
			expectFile(t, b, large(test.holds))
		})
	}
}

func TestAValueWhoseFirstChunkCannotBeReadGetsAnErrorAndNoHead(t *testing.T) {
	s := new(memory.Store)
	b := bucketInMemory(t, s)
	send(b, b.accessKey, http.MethodPut, file, large("a"))
	chunks, _ := s.Scan(t.Context(), b.group.AccountPrefix+"chunks/", "", 1)
	if err := s.Delete(t.Context(), chunks[0].Key); err != nil {
		t.Fatal(err)
	}
	if w := send(b, b.accessKey, http.MethodGet, file, ""); w.Code != http.StatusServiceUnavailable {
		t.Fatalf("got %d", w.Code)
	}
}

func TestAPurgedNamespaceTakesNoSnapshot(t *testing.T) {
	b := openBucket(t, new(memory.Store), catalog.KVStorageOf(accountB), catalog.KVClass.ID)
	now := time.Now()
	b.gateway.config.DeletedOf = func(string) []catalog.Deleted {
		return []catalog.Deleted{
			{Resource: catalog.Resource{Kind: catalog.KindKV, ID: "purged"}, At: now, Until: now},
			{Resource: catalog.Resource{Kind: catalog.KindKV, ID: "deleted"}, At: now, Until: now.Add(time.Hour)},
		}
	}
	for id, want := range map[string]int{"purged": http.StatusForbidden, "deleted": http.StatusOK, "live": http.StatusOK} {
		object := strings.TrimPrefix(layout.NamespaceFolder(accountB, id), layout.AccountPrefix(accountB)+"objects/")
		if w := send(b, b.accessKey, http.MethodPut, layout.ObjectFolder+object+"snapshot/ze/z9", "rows"); w.Code != want {
			t.Errorf("%s: %d %s", id, w.Code, w.Body)
		}
	}
}
