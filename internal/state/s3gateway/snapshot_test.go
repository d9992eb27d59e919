package s3gateway

import (
	"bytes"
	"compress/gzip"
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/memory"
)

// watchedStore calls afterChunk once, after the next chunk is written.
type watchedStore struct {
	memory.Store
	afterChunk chan func()
}

func (s *watchedStore) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
	if strings.Contains(key, "/chunks/") {
		select {
		case do := <-s.afterChunk:
			defer do()
		default:
		}
	}
	return s.Store.Write(ctx, key, value, only)
}

type snapshots struct {
	*Bucket
	t        *testing.T
	s        *watchedStore
	database []byte
}

func withSnapshots(t *testing.T, test func(*snapshots)) {
	synctest.Test(t, func(t *testing.T) {
		s := &snapshots{t: t, s: &watchedStore{afterChunk: make(chan func(), 1)}, database: make([]byte, firstPiece+2*chunkSize+5)}
		s.Bucket = bucketInMemory(t, s.s)
		s.group.Classes = []string{"class"}
		_, _ = rand.NewChaCha8([32]byte{}).Read(s.database[:firstPiece+chunkSize+10])
		test(s)
	})
}

func snapshotKey(session string) string {
	return layout.ObjectFolder + "class/object/snapshot/" + session + "/zf"
}

func (s *snapshots) zipped() string {
	var out bytes.Buffer
	zip, _ := gzip.NewWriterLevel(&out, gzip.NoCompression)
	_, _ = zip.Write(s.database)
	_ = zip.Close()
	return out.String()
}

func (s *snapshots) expect(status int, method, session, body string) {
	s.t.Helper()
	if w := send(s.Bucket, "key", method, snapshotKey(session), body); w.Code != status {
		s.t.Fatalf("%s %s: %d %s", method, session, w.Code, w.Body)
	}
}

// expectWhole also counts the store's chunks, once those that were let go are deleted.
func (s *snapshots) expectWhole(session string, chunks int) {
	s.t.Helper()
	time.Sleep(2 * deleteChunksAfter)
	zip, err := gzip.NewReader(send(s.Bucket, "key", http.MethodGet, snapshotKey(session), "").Body)
	if err != nil {
		s.t.Fatal(err)
	}
	if got, err := io.ReadAll(zip); err != nil || !bytes.Equal(got, s.database) {
		s.t.Fatalf("the snapshot has %d bytes that differ: %v", len(got), err)
	}
	if keys, _ := store.List(s.t.Context(), s.s, s.group.AccountPrefix+"chunks/"); len(keys) != chunks {
		s.t.Fatalf("the store has %d chunks, want %d", len(keys), chunks)
	}
}

func TestSnapshotsShareWhatHasNotChanged(t *testing.T) {
	withSnapshots(t, func(s *snapshots) {
		s.expect(http.StatusOK, http.MethodPut, "ze", s.zipped())
		s.expectWhole("ze", 5)
		s.database[0]++
		s.database[len(s.database)-1]++
		s.expect(http.StatusOK, http.MethodPut, "zd", s.zipped())
		// Those two pieces, and the trailer.
		s.expectWhole("zd", 8)
		s.expect(http.StatusNoContent, http.MethodDelete, "ze", "")
		s.expectWhole("zd", 5)
		s.expect(http.StatusOK, http.MethodPut, "zd", s.zipped())
		s.expectWhole("zd", 5)
	})
}

func TestASnapshotThatIsCutShortDestroysNothing(t *testing.T) {
	withSnapshots(t, func(s *snapshots) {
		whole := s.zipped()
		s.expect(http.StatusOK, http.MethodPut, "ze", whole)
		s.expect(http.StatusBadRequest, http.MethodPut, "zd", whole[:len(whole)-4])
		s.expect(http.StatusNotFound, http.MethodGet, "zd", "")
		s.expectWhole("ze", 5)
	})
}

func TestASnapshotSharesNothingWithOneThatIsDeletedMeanwhile(t *testing.T) {
	withSnapshots(t, func(s *snapshots) {
		s.expect(http.StatusOK, http.MethodPut, "ze", s.zipped())
		s.s.afterChunk <- func() {
			send(s.Bucket, "key", http.MethodDelete, snapshotKey("ze"), "")
			time.Sleep(2 * deleteChunksAfter)
		}
		s.expect(http.StatusServiceUnavailable, http.MethodPut, "zd", s.zipped())
		s.expect(http.StatusOK, http.MethodPut, "zd", s.zipped())
		s.expectWhole("zd", 5)
	})
}

func TestChunksOutlastEverySnapshotThatNamedThem(t *testing.T) {
	withSnapshots(t, func(s *snapshots) {
		s.expect(http.StatusOK, http.MethodPut, "ze", s.zipped())
		s.expect(http.StatusOK, http.MethodPut, "zd", s.zipped())
		s.expect(http.StatusNoContent, http.MethodDelete, "ze", "")
		time.Sleep(deleteChunksAfter - time.Second)
		s.expect(http.StatusNoContent, http.MethodDelete, "zd", "")
		for _, want := range []int{5, 0} {
			time.Sleep(deleteChunksAfter - time.Second)
			if keys, _ := store.List(t.Context(), s.s, s.group.AccountPrefix+"chunks/"); len(keys) != want {
				s.t.Fatalf("the store has %d chunks, want %d", len(keys), want)
			}
		}
	})
}
