package s3gateway

import (
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/state/chunks"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/dir"
)

const accountB = "b"

func newGateway(t *testing.T, s store.Backend) *Gateway {
	// With no copies on the disk, a test sees the chunks that the store has.
	copies, err := chunks.Open(s, t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	copies.SetLimit(0)
	return New(Config{
		Chunks:  copies,
		SpaceOf: func(string) catalog.Space { return catalog.Space{} },
		Log:     slog.New(slog.DiscardHandler),
		Metrics: prometheus.NewRegistry(),
	})
}

func openBucket(t *testing.T, s store.Backend, worker catalog.WorkerKey, classes ...string) *Bucket {
	group := layout.GroupOf(worker, classes)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	b := newGateway(t, s).Open(group, s, workerd.Connections{Gateway: listener, AccessKey: catalog.NewID()})
	t.Cleanup(b.Close)
	return b
}

func send(b *Bucket, accessKey, method, target, body string, headers ...string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(method, "/hearth/"+target, strings.NewReader(body))
	r.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential="+accessKey+"/20261225/auto/s3/aws4_request")
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	w := httptest.NewRecorder()
	b.ServeHTTP(w, r)
	return w
}

func TestAGroupIsConfined(t *testing.T) {
	s, _ := dir.Open(t.TempDir())
	mine := openBucket(t, s, "a/mine", "own")
	storage := openBucket(t, s, catalog.StorageOf(accountB))
	for _, target := range []string{"v1/nodes/x", "v1/do/" + layout.ClassFolder("own") + "/x"} {
		withOwnKey := send(mine, mine.accessKey, http.MethodPut, target, "value")
		withOtherKey := send(mine, storage.accessKey, http.MethodGet, target, "")
		if withOwnKey.Code != http.StatusOK || withOtherKey.Code != http.StatusForbidden {
			t.Errorf("%s is not for this instance alone", target)
		}
	}
	for _, target := range []string{
		"v1/do/" + layout.ClassFolder("other") + "/x", "v1/../../x", "v1/%2e%2e/x", "v1//x", "cluster.json", "v1/services/r2/x",
		"?list-type=2", "?list-type=2&prefix=v1/do/", "?list-type=2&prefix=v1/../", "?list-type=2&prefix=v1/services/",
	} {
		for _, method := range []string{http.MethodGet, http.MethodPut, http.MethodDelete} {
			if status := send(mine, mine.accessKey, method, target, "value").Code; status != http.StatusForbidden {
				t.Errorf("%s %s: %d", method, target, status)
			}
		}
	}
	send(storage, storage.accessKey, http.MethodPut, "v1/services/../../a/objects/x", "value")
	keys, _ := store.List(t.Context(), s, "")
	if len(keys) != 3 || !strings.HasPrefix(keys[0], mine.group.Prefix) || !strings.HasPrefix(keys[2], layout.Root+"b/files/") {
		t.Fatalf("the store has %q", keys)
	}
}
