package cache

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
)

func header(lines string) http.Header {
	h := http.Header{}
	for line := range strings.SplitSeq(lines, "|") {
		if name, value, ok := strings.Cut(line, ": "); ok {
			h.Add(name, value)
		}
	}
	return h
}

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func verdict(request, response string, code int) (*record, status) {
	ask := &Ask{Op: Fetch, AllPaths: true, Scheme: "http", Request: &relay.Request{Host: "a", Target: "/", Header: header(request)}}
	return newRecord(ask, catalog.NewSnapshot(), code, header(response), noon, noon)
}

func TestJudge(t *testing.T) {
	for _, c := range [][3]string{ // request, response, time left or status
		{"", "Cache-Control: max-age=60|Age: 15", "45s"},
		{"", "Cache-Control: MAX-AGE=\"60\", s-maxage=10", "10s"},
		{"", "Cache-Control: max-age=60|Date: Thu, 01 Jan 2026 11:59:29 GMT", "30s"},
		{"", "Expires: Thu, 01 Jan 2026 13:00:00 GMT", "1h0m0s"},
		{"", "Cache-Control: max-age=99999999999999999999", "720h0m0s"},
		{"", "Cache-Control: no-cache, max-age=60|Etag: \"a\"", "0s"},
		{"", "Cache-Control: max-age=5|CDN-Cache-Control: max-age=50", "50s"},
		{"", "Cache-Control: x=\"a, private\", max-age=5", "5s"},
		{"Authorization: x", "Cache-Control: public, max-age=5", "5s"},
		{"Authorization: x", "Cache-Control: max-age=5", "BYPASS"},
		{"", "Cache-Control: max-age=5|Cache-Control: Private", "BYPASS"},
		{"", "Cache-Control: max-age=5, x=\"a, private", "BYPASS"},
		{"", "Cache-Control: private|CDN-Cache-Control: max-age=50", "BYPASS"},
		{"", "Cache-Control: max-age=5, no-store", "BYPASS"},
		{"", "Cache-Control: max-age=5|Set-Cookie: a=1", "BYPASS"},
		{"", "Cache-Control: max-age=5|Vary: Accept, *", "BYPASS"},
		{"", "Cache-Control: max-age=-1", "BYPASS"},
		{"", "Expires: 0", "BYPASS"},
		{"", "Cache-Control: max-age=3600|Age: 7200, 0", "BYPASS"},
		{"", "Cache-Control: max-age=3600|Age: 7200|Age: 0", "BYPASS"},
		{"", "Cache-Control: max-age=60|Age: -5", "1m0s"},
		{"", "Expires: Thu, 01 Jan 2026 13:00:00 GMT|Expires: Thu, 01 Jan 2026 13:00:00 GMT", "BYPASS"},
		{"", "Expires: Thu, 01 Jan 2026 13:00:00 UTC", "BYPASS"},
		{"", "Expires: Fri, 02 Jan 2026 1:00:00 GMT", "BYPASS"},
		{"", "Expires: Thu,  01 Jan 2026 13:00:00 GMT", "BYPASS"},
		{"", "Expires: Thursday, 01-Jan-26 13:00:00 EST", "BYPASS"},
		{"", "Expires: Thursday, 01-Jan-26 13:00:00 GMT", "1h0m0s"},
		{"", "Expires: Thu Jan  1 13:00:00 2026", "1h0m0s"},
		{"", "Expires: THU, 01 JAN 2026 13:00:00 gmt", "1h0m0s"},
		{"", "Cache-Control: max-age=5|CDN-Cache-Control: max-age=50, &&", "5s"},
		{"", "Cache-Control: max-age=5|CDN-Cache-Control: Max-Age=50", "5s"},
		{"", "Cache-Control: max-age=5|CDN-Cache-Control: max-age =50", "5s"},
		{"", "Cache-Control: max-age=5|CDN-Cache-Control: ", "5s"},
		{"", "Cache-Control: max-age=5|CDN-Cache-Control: max-age=\"50\"", "BYPASS"},
		{"", "Cache-Control: no-store|CDN-Cache-Control: max-age=50, private=?0, x=(a b)", "50s"},
		{"", "CDN-Cache-Control: max-age=50|Cloudflare-CDN-Cache-Control: max-age=7", "7s"},
		{"", "CDN-Cache-Control: public|Expires: Thu, 01 Jan 2026 13:00:00 GMT", "DYNAMIC"},
		{"", "Last-Modified: Thu, 01 Jan 2026 11:00:00 GMT", "DYNAMIC"},
	} {
		r, s := verdict(c[0], c[1], 200)
		got := string(s)
		if r != nil {
			got = fmt.Sprint(r.Lifetime - noon.Sub(r.Born))
		}
		if got != c[2] {
			t.Errorf("%q: got %s", c, got)
		}
	}
	if r, _ := verdict("", "Cache-Control: max-age=5", 206); r != nil {
		t.Error("part of a response was taken for all of it")
	}
}

func TestDefaultLifetimes(t *testing.T) {
	const changed = "Last-Modified: Thu, 01 Jan 2026 02:00:00 GMT"
	everything := Ask{Options: Options{Everything: true}}
	cloudflare := Ask{DefaultLifetime: catalog.LifetimeCloudflare}
	heuristic := Ask{DefaultLifetime: catalog.LifetimeHeuristic}
	for _, c := range []struct {
		ask              Ask
		target, response string
		code             int
		want             time.Duration
	}{
		{everything, "/", "", 200, 2 * time.Hour}, {everything, "/", "", 302, 20 * time.Minute},
		{everything, "/", "", 404, 3 * time.Minute}, {everything, "/", "", 500, 0},
		{cloudflare, "/a/b.PNG?v=1", "", 200, 2 * time.Hour}, {cloudflare, "/robots.txt", "", 404, 3 * time.Minute},
		{cloudflare, "/page.html", changed, 200, 0}, {cloudflare, "/page?file=a.png", "", 200, 0},
		{cloudflare, "/a.js", "Cache-Control: max-age=5", 200, 5 * time.Second},
		{heuristic, "/", changed, 200, time.Hour}, {heuristic, "/", changed, 302, 0}, {heuristic, "/a.js", "", 200, 0},
		{heuristic, "/", "Last-Modified: Wed, 01 Jan 2020 00:00:00 GMT", 200, maxHeuristic},
	} {
		c.ask.Request = &relay.Request{Host: "a", Target: c.target}
		r, _ := newRecord(&c.ask, catalog.NewSnapshot(), c.code, header(c.response), noon, noon)
		if got := cmp.Or(r, new(record)).Lifetime; got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestVaryComparesWhatIsMeant(t *testing.T) {
	for _, c := range []struct {
		name, first, second string
		same                bool
	}{
		{"Accept-Language", "Accept-Language: en-US, de; q=0.5", "Accept-Language: en-us|Accept-Language: DE;q=0.5", true},
		{"Accept-Language", "Accept-Language: en, de", "Accept-Language: de, en", false},
		{"Accept", "Accept: text/html, */*; q=0.1", "Accept: text/html,*/*;q=0.1", true},
		{"X-Own", "X-Own: a|X-Own: b", "X-Own: a, b", true},
		{"X-Own", "X-Own: a", "X-Own: A", false},
		{"X-Own", "X-Own: ", "", false},
	} {
		if r, _ := verdict(c.first, "Cache-Control: max-age=5|Vary: "+c.name, 200); r.answers(header(c.second)) != c.same {
			t.Errorf("%+v", c)
		}
	}
}

func FuzzFields(f *testing.F) {
	f.Add("Thu, 01 Jan 2026 13:00:00 GMT")
	f.Add("bytes=5-9, -3")
	f.Add(`max-age=5, a=(b "c");d`)
	f.Fuzz(func(t *testing.T, text string) {
		if date, valid := parseDate([]string{text}); valid {
			if again, _ := parseDate([]string{date.Format(http.TimeFormat)}); !again.Equal(date) {
				t.Fatalf("%v became %v", date, again)
			}
		}
		h := http.Header{"Range": {text}, "Age": {text}, "Cdn-Cache-Control": {text}, "Accept": {text}}
		once := varying(h, "Accept")
		if firstWanted(h, 100) < 0 || parseAge(h) < 0 || seconds(rulesOf(h)["max-age"]) < 0 || once == "" {
			t.Fatal("a number is negative, or a field has vanished")
		}
	})
}

func FuzzJudge(f *testing.F) {
	f.Add(`max-age=5, a="b,c"`, "10")
	f.Fuzz(func(t *testing.T, control, age string) {
		if r, _ := verdict("", "Cache-Control: max-age=9|Cache-Control: "+strings.ReplaceAll(control, "|", "")+"|Cache-Control: private|Age: "+age, 200); r != nil {
			t.Fatal("a private response would be stored")
		}
	})
}

func store(t testing.TB, d *disk, url byte, body string) name {
	r, _ := verdict("", "Cache-Control: max-age=5|X: caf\xe9", 200)
	spool, err := d.newSpool(func() {})
	if err != nil {
		t.Fatal(err)
	}
	defer spool.leave()
	_ = spool.copy(strings.NewReader(body), d.maxBody(), func(size int64, sum uint32) { _ = d.commit(spool.file, id{url}, r, size, sum) })
	return name{id{url}, r.variant()}
}

func TestDiskKeepsToItsSize(t *testing.T) {
	dir := t.TempDir()
	d, _ := openDisk(dir, 10*blockSize)
	first := store(t, d, 0, "first")
	for url := range byte(30) {
		store(t, d, url+1, "body")
		d.open(first)
	}
	d, _ = openDisk(dir, 10*blockSize)
	if e := d.open(first); d.bytes() != 10*blockSize || e == nil || string(e.small) != "first" || e.Header["X"][0] != "caf\xe9" {
		t.Fatalf("%d bytes; the entry in use is %+v", d.bytes(), e)
	}
}

func FuzzDamage(f *testing.F) {
	d, _ := openDisk(f.TempDir(), 1<<20)
	whole, _ := os.ReadFile(d.path(store(f, d, 0, "the body")))
	for at := range whole {
		f.Add(uint(at), byte(1), uint(0))
	}
	f.Fuzz(func(t *testing.T, at uint, flip byte, cut uint) {
		damaged := bytes.Clone(whole[:len(whole)-int(cut%uint(len(whole)))])
		damaged[at%uint(len(damaged))] ^= flip
		if _, err := readEntry(bytes.NewReader(damaged), int64(len(damaged))); (err == nil) != bytes.Equal(damaged, whole) {
			t.Fatalf("%q: %v", damaged, err)
		}
	})
}

func TestAURLInAPathIsNoScheme(t *testing.T) {
	for _, url := range []string{"example.com/img/https://cdn.test/", "https://example.com:8443/img/https://cdn.test/"} {
		if bare := BareURL(url); bare != "example.com/img/https://cdn.test/" {
			t.Errorf("%s: got %q", url, bare)
		}
	}
}
