package s3gateway

import (
	"io/fs"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/dir"
)

func TestAGroupIsConfined(t *testing.T) {
	s, _ := dir.Open(t.TempDir())
	g := New(s, t.TempDir(), func(string) catalog.Fullness { return 0 }, slog.New(slog.DiscardHandler), prometheus.NewRegistry())
	mine, _ := g.Open(Group{Worker: "a/mine", Classes: []string{"own"}}, func() {})
	storage, _ := g.Open(Group{Worker: catalog.StorageOf("b")}, func() {})
	defer mine.Close(t.Context())
	defer storage.Close(t.Context())
	send := func(b *Bucket, key, method, target string) int {
		r, w := httptest.NewRequest(method, "/hearth/"+target, strings.NewReader("value")), httptest.NewRecorder()
		r.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential="+key+"/20261225/auto/s3/aws4_request")
		b.ServeHTTP(w, r)
		return w.Code
	}
	for _, target := range []string{"v1/nodes/x", "v1/do/" + ClassFolder("own") + "/x"} {
		if send(mine, mine.Key, http.MethodPut, target) != http.StatusOK || send(mine, storage.Key, http.MethodGet, target) != http.StatusForbidden {
			t.Errorf("%s is not for this instance alone", target)
		}
	}
	for _, target := range []string{
		"v1/do/" + ClassFolder("other") + "/x", "v1/../../x", "v1/%2e%2e/x", "v1//x", "cluster.json", "v1/services/r2/x",
		"?list-type=2", "?list-type=2&prefix=v1/do/", "?list-type=2&prefix=v1/../", "?list-type=2&prefix=v1/services/",
	} {
		for _, method := range []string{http.MethodGet, http.MethodPut, http.MethodDelete} {
			if status := send(mine, mine.Key, method, target); status != http.StatusForbidden {
				t.Errorf("%s %s: %d", method, target, status)
			}
		}
	}
	send(storage, storage.Key, http.MethodPut, "v1/services/../../a/objects/x")
	keys, _ := store.List(t.Context(), s, "")
	if len(keys) != 3 || !strings.HasPrefix(keys[0], mine.group) || !strings.HasPrefix(keys[2], Root+"b/files/") {
		t.Fatalf("the store has %q", keys)
	}
}

func FuzzNames(f *testing.F) {
	f.Add("a", "a/b")
	f.Add("Z[`z{\xff", "9:@.\x00")
	f.Add(strings.Repeat("x", 200), strings.Repeat("x", 200)+"-")
	f.Fuzz(func(t *testing.T, a, b string) {
		x, y := encodeName(a)+nameEnd, encodeName(b)+nameEnd
		if decodeName(x) != a || !fs.ValidPath(x) || strings.Compare(x, y) != strings.Compare(a, b) ||
			strings.HasPrefix(y, encodeName(a)) != strings.HasPrefix(b, a) || strings.HasPrefix(b, a) && y > encodeName(a)+pastAll {
			t.Fatalf("%q and %q became %q and %q", a, b, x, y)
		}
		decodeName(a)
		if from, to, _ := parseRange(a, int64(len(b))); from < 0 || to > int64(len(b)) {
			t.Fatalf("the range %q of %d bytes is %d to %d", a, len(b), from, to)
		}
	})
}
