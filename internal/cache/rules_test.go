package cache

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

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
	return newRecord(&Ask{Scheme: "http", Request: &relay.Request{Host: "a", Target: "/", Header: header(request)}}, 1, code, header(response), noon, noon)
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
	spool.copy(strings.NewReader(body), d.maxBody(), func(size int64, sum uint32) { _ = d.commit(spool.file, id{url}, r, size, sum) })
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
	if e, _ := d.open(first); d.bytes() != 10*blockSize || e == nil || string(e.small) != "first" || e.Header["X"][0] != "caf\xe9" {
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
