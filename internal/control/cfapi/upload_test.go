package cfapi

import (
	"strings"
	"testing"

	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/deploy"
)

func upload(metadata string) string {
	return "--b\r\nContent-Disposition: form-data; name=\"metadata\"\r\n\r\n" + metadata +
		"\r\n--b\r\nContent-Disposition: form-data; name=\"a.js\"\r\nContent-Type: application/javascript+module\r\n\r\ncode\r\n--b--\r\n"
}

func parse(body string) (*deploy.Upload, error) {
	f, err := readForm("multipart/form-data; boundary=b", strings.NewReader(body), "metadata", 1<<20)
	if err != nil {
		return nil, err
	}
	u, _, err := parseUpload(f)
	return u, err
}

func TestUploadsFailByName(t *testing.T) {
	for extra, want := range map[string]string{
		`"logpush": false, "tail_consumers": [], "placement": {"mode": "off"}, "migrations": null`: "",
		`"some_later_setting": 1`:                                    `"some_later_setting"`,
		`"limits": {"cpu_ms": 300001}`:                               "300000",
		`"limits": {"cpu_ms": "fast"}`:                               "cpu_ms",
		`"limits": {"later_limit": 5}`:                               `"limits.later_limit"`,
		`"main_module": "b.js"`:                                      `"b.js"`,
		`"cache_options": {"enabled": true}`:                         `"cache.enabled"`,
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
	f.Add(strings.Replace(upload("a.js"), `"metadata"`, `"metadata[main_module]"`, 1))
	f.Fuzz(func(t *testing.T, body string) {
		d, err := parse(body)
		if err != nil && apierror.Of(err).Status >= 500 || err == nil && len(d.Manifest.Modules) == 0 {
			t.Fatalf("got %+v, %v", d, err)
		}
	})
}
