package layout

import (
	"io/fs"
	"strings"
	"testing"
	"time"
)

func FuzzNames(f *testing.F) {
	f.Add("a", "a/b")
	f.Add("Z[`z{\xff", "9:@.\x00")
	f.Add(strings.Repeat("x", 200), strings.Repeat("x", 200)+"-")
	f.Fuzz(func(t *testing.T, a, b string) {
		x := EncodeName(a) + NameEnd
		y := EncodeName(b) + NameEnd
		keepsOrder := strings.Compare(x, y) == strings.Compare(a, b)
		keepsPrefixes := strings.HasPrefix(y, EncodeName(a)) == strings.HasPrefix(b, a)
		sortsPastItsPrefix := strings.HasPrefix(b, a) && y > EncodeName(a)+PastAll
		if DecodeName(x) != a || !fs.ValidPath(x) || !keepsOrder || !keepsPrefixes || sortsPastItsPrefix {
			t.Fatalf("%q and %q became %q and %q", a, b, x, y)
		}
		DecodeName(a)
	})
}

func FuzzSummaries(f *testing.F) {
	f.Add("a.b/c!", int64(7))
	f.Fuzz(func(t *testing.T, name string, size int64) {
		file := FilePrefix("account", name) + NameEnd
		r := &Record{Size: size, ETag: `"ab-2"`, Modified: time.UnixMilli(5).UTC()}
		id, summary, ok := ParseSummary(SummaryKey(file, `"tag"`, r))
		if !ok || id != SummaryID(file, "tag") || summary != (Summary{r.Size, r.ETag, r.Modified}) {
			t.Fatalf("the summary of %q is %q, %v", name, id, summary)
		}
		ParseSummary(name)
	})
}

func FuzzLogFiles(f *testing.F) {
	f.Add("log/ze/a3", uint32(1), uint32(15))
	f.Fuzz(func(t *testing.T, name string, session, frame uint32) {
		ParseLogFile(name)
		for _, snapshot := range []bool{false, true} {
			file := LogFile{Position{session, frame}, snapshot}
			next := LogFile{Position{session, frame + 1}, snapshot}
			inOrder := frame > next.Frame || file.Name() < next.Name() != snapshot
			if got, ok := ParseLogFile(file.Name()); !ok || got != file || !inOrder {
				t.Fatalf("%s is read as %v, and the next is %s", file.Name(), got, next.Name())
			}
		}
	})
}
