package cfapi

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/store/blob"
	"github.com/hearth-workers/hearth/internal/store/dir"
)

func TestEveryRouteRefusesStrangers(t *testing.T) {
	s, _ := dir.Open(t.TempDir())
	blobs, _ := blob.Open(s, t.TempDir())
	key, _ := clusterkey.Parse("a-key-for-tests-only")
	log := slog.New(slog.DiscardHandler)
	c, err := catalog.Open(t.Context(), s, blobs, key, log)
	if err != nil {
		t.Fatal(err)
	}
	var tenantToken string
	var zone catalog.Zone
	if err := c.Update(t.Context(), func(tx *catalog.Tx) (err error) {
		_ = tx.Bootstrap("operator-secret", true)
		zone, _ = tx.ClaimZone(tx.FirstAccount(), "example.com")
		_, _ = tx.CreateAccount("tenant")
		_, tenantToken, err = tx.CreateToken("tenant", "", catalog.Reach{})
		return err
	}); err != nil {
		t.Fatal(err)
	}
	a, first := New(Config{Catalog: c, Log: log, Key: key}), c.Snapshot().FirstAccount()
	for _, pattern := range a.Routes {
		method, path, ok := strings.Cut(pattern, " ")
		if !ok {
			method, path = "GET", "/anything"
		}
		scoped := strings.Contains(path, "{account}") || strings.Contains(path, "{zone}") || strings.HasPrefix(path, own)
		path = regexp.MustCompile(`\{\w+\}`).ReplaceAllString(strings.NewReplacer("{account}", first, "{zone}", zone.ID).Replace(path), "x")
		send := func(token string) *httptest.ResponseRecorder {
			r, w := httptest.NewRequest(method, path+"?name=example.com", strings.NewReader("{}")), httptest.NewRecorder()
			r.Header.Set("Authorization", token)
			a.ServeHTTP(w, r)
			return w
		}
		for _, token := range []string{"", "Bearer ", "Bearer wrong"} {
			if w := send(token); w.Code != http.StatusUnauthorized {
				t.Errorf("%s with %q: %d", pattern, token, w.Code)
			}
		}
		w := send("Bearer " + tenantToken)
		if scoped && w.Code != http.StatusForbidden && (!strings.HasSuffix(path, "/assets/upload") || w.Code != http.StatusUnauthorized) || !scoped && (strings.Contains(w.Body.String(), first) || strings.Contains(w.Body.String(), zone.ID)) {
			t.Errorf("%s with another account's token: %d %s", pattern, w.Code, w.Body)
		}
	}
}

func upload(metadata string) string {
	return "--b\r\nContent-Disposition: form-data; name=\"metadata\"\r\n\r\n" + metadata +
		"\r\n--b\r\nContent-Disposition: form-data; name=\"a.js\"\r\nContent-Type: application/javascript+module\r\n\r\ncode\r\n--b--\r\n"
}

func parse(body string) (*draft, error) {
	f, err := readForm("multipart/form-data; boundary=b", strings.NewReader(body), 1<<20)
	if err != nil {
		return nil, err
	}
	return parseUpload(f)
}

func TestUploadsFailByName(t *testing.T) {
	for extra, want := range map[string]string{
		`"logpush": false, "tail_consumers": [], "placement": {"mode": "off"}, "migrations": null`: "",
		`"some_later_setting": 1`:                                    `"some_later_setting"`,
		`"limits": {"cpu_ms": 300001}`:                               "300000",
		`"limits": {"cpu_ms": "fast"}`:                               "cpu_ms",
		`"limits": {"later_limit": 5}`:                               `"limits.later_limit"`,
		`"main_module": "b.js"`:                                      `"b.js"`,
		`"bindings": [{"type": "later"}]`:                            `"later"`,
		`"bindings": [{"type": "json", "name": "J", "later": true}]`: `"bindings.J.later"`,
	} {
		_, err := parse(upload("\ufeff{\"main_module\": \"a.js\", " + extra + "}"))
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", extra, err, want)
		}
	}
	whole := upload(`{"main_module": "a.js"}`)
	for cut := range len(whole) - len("--\r\n") {
		if _, err := parse(whole[:cut]); err == nil {
			t.Fatalf("an upload cut to %q was taken", whole[:cut])
		}
	}
}

func FuzzUpload(f *testing.F) {
	f.Add(upload(`{"main_module": "a.js", "observability": {"logs": {"enabled": true}}, "bindings": [{"type": "json", "name": "J", "json": 1}]}`))
	f.Add(upload(`{"body_part": "a.js", "bindings": [{"type": "text_blob", "name": "T", "part": "a.js"}]}`))
	f.Fuzz(func(t *testing.T, body string) {
		d, err := parse(body)
		if err != nil && classify(err).Status >= 500 || err == nil && len(d.manifest.Modules) == 0 {
			t.Fatalf("got %+v, %v", d, err)
		}
	})
}
