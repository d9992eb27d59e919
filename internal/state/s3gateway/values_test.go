package s3gateway

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/semaphore"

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

// bucketInMemory has no listener, which would stop a fake clock.
func bucketInMemory(t *testing.T, s store.Backend) *Bucket {
	group := layout.GroupOf(catalog.StorageOf(accountB), nil)
	g := newGateway(t, s)
	return &Bucket{
		gateway: g, store: s, group: group, accessKey: "key",
		chunks: g.config.Chunks.NewReader(), buffered: semaphore.NewWeighted(maxBuffered),
	}
}

const file = "v1/services/r2/file"

func large(letter string) string { return strings.Repeat(letter, 2*maxInline) }

func expectFile(t *testing.T, b *Bucket, want string) {
	t.Helper()
	defer func() {
		if recover() != nil {
			t.Fatal("the file's chunks are gone")
		}
	}()
	time.Sleep(2 * deleteChunksAfter)
	if w := send(b, "key", http.MethodGet, file, ""); w.Body.String() != want {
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
			synctest.Test(t, func(t *testing.T) {
				s := &lossyStore{says: test.says}
				b := bucketInMemory(t, s)
				s.meanwhile = func() { send(b, "key", http.MethodPut, file, large("b")) }
				if w := send(b, "key", http.MethodPut, file, large("a"), test.headers...); w.Code != test.status {
					t.Fatalf("got %d", w.Code)
				}
				expectFile(t, b, large(test.holds))
			})
		})
	}
}

func TestOverwrittenChunksAreDeletedLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(memory.Store)
		b := bucketInMemory(t, s)
		chunks := func() int {
			keys, _ := store.List(t.Context(), s, b.group.AccountPrefix+"chunks/")
			return len(keys)
		}
		send(b, "key", http.MethodPut, file, large("a"))
		send(b, "key", http.MethodPut, file, large("b"))
		before := chunks()
		expectFile(t, b, large("b"))
		if after := chunks(); before != 2 || after != 1 {
			t.Fatalf("there were %d chunks, and then %d", before, after)
		}
	})
}

func TestAValueWhoseFirstChunkCannotBeReadGetsAnErrorAndNoHead(t *testing.T) {
	s := new(memory.Store)
	b := bucketInMemory(t, s)
	send(b, "key", http.MethodPut, file, large("a"))
	chunks, _ := s.Scan(t.Context(), b.group.AccountPrefix+"chunks/", "", 1)
	if err := s.Delete(t.Context(), chunks[0].Key); err != nil {
		t.Fatal(err)
	}
	if w := send(b, "key", http.MethodGet, file, ""); w.Code != http.StatusServiceUnavailable {
		t.Fatalf("got %d", w.Code)
	}
}
