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

// firstPiece is the length of the piece that has a snapshot's header.
const firstPiece = 64 << 10

func withSnapshots(t *testing.T, test func(*snapshots)) {
	s := &snapshots{t: t, s: &watchedStore{afterChunk: make(chan func(), 1)}, database: make([]byte, firstPiece+2*layout.ChunkSize+5)}
	s.Bucket = bucketInMemory(t, s.s)
	s.group.Classes = []string{"class"}
	_, _ = rand.NewChaCha8([32]byte{}).Read(s.database[:firstPiece+layout.ChunkSize+10])
	test(s)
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
	if w := send(s.Bucket, s.accessKey, method, snapshotKey(session), body); w.Code != status {
		s.t.Fatalf("%s %s: %d %s", method, session, w.Code, w.Body)
	}
}

func (s *snapshots) expectWhole(session string) {
	s.t.Helper()
	zip, err := gzip.NewReader(send(s.Bucket, s.accessKey, http.MethodGet, snapshotKey(session), "").Body)
	if err != nil {
		s.t.Fatal(err)
	}
	if got, err := io.ReadAll(zip); err != nil || !bytes.Equal(got, s.database) {
		s.t.Fatalf("the snapshot has %d bytes that differ: %v", len(got), err)
	}
}

func (s *snapshots) expectChunks(chunks int) {
	s.t.Helper()
	if keys, _ := store.List(s.t.Context(), s.s, s.group.AccountPrefix+"chunks/"); len(keys) != chunks {
		s.t.Fatalf("the store has %d chunks, want %d", len(keys), chunks)
	}
}

func TestSnapshotsShareWhatHasNotChanged(t *testing.T) {
	withSnapshots(t, func(s *snapshots) {
		s.expect(http.StatusOK, http.MethodPut, "ze", s.zipped())
		s.expectWhole("ze")
		s.expectChunks(5)
		s.database[0]++
		s.database[len(s.database)-1]++
		s.expect(http.StatusOK, http.MethodPut, "zd", s.zipped())
		// Those two pieces, and the trailer.
		s.expectWhole("zd")
		s.expectChunks(8)
		s.expect(http.StatusNoContent, http.MethodDelete, "ze", "")
		s.expectWhole("zd")
		s.expectChunks(8)
	})
}

func TestASnapshotThatIsCutShortDestroysNothing(t *testing.T) {
	withSnapshots(t, func(s *snapshots) {
		whole := s.zipped()
		s.expect(http.StatusOK, http.MethodPut, "ze", whole)
		s.expect(http.StatusBadRequest, http.MethodPut, "zd", whole[:len(whole)-4])
		s.expect(http.StatusNotFound, http.MethodGet, "zd", "")
		s.expectWhole("ze")
	})
}

func TestASnapshotThatIsDeletedWhileTheNextIsWrittenStillNamesItsChunks(t *testing.T) {
	withSnapshots(t, func(s *snapshots) {
		s.expect(http.StatusOK, http.MethodPut, "ze", s.zipped())
		var named int
		s.s.afterChunk <- func() {
			send(s.Bucket, s.accessKey, http.MethodDelete, snapshotKey("ze"), "")
			retired, _ := store.List(t.Context(), s.s, s.group.AccountPrefix+"retired/")
			for _, key := range retired {
				record, _, _ := s.values.Read(t.Context(), key)
				named += len(record.Chunks)
			}
		}
		s.expect(http.StatusOK, http.MethodPut, "zd", s.zipped())
		s.expectWhole("zd")
		s.expectChunks(7)
		if named != 5 {
			t.Errorf("retired records named %d chunks", named)
		}
	})
}
