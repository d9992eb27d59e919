package objectlog

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/memory"
)

// object writes a log as workerd does. The content of each file is text.
type object struct {
	Log
	t *testing.T
}

func newObject(t *testing.T, s store.Store, name string) object {
	return object{Log{Store: s, Folder: layout.DatabaseFolder("account", name)}, t}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (o object) begin(session uint32) {
	must(o.writeLeader(o.t.Context(), layout.Leader{Node: "host", Epoch: session, From: session}, store.Anything))
}

// write adds a file, a minute after the last. One in capitals is a snapshot.
func (o object) write(session, frame uint32, text string) {
	time.Sleep(time.Minute)
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	must(io.WriteString(zip, text))
	must(0, zip.Close())
	file := layout.LogFile{Position: layout.Position{Session: session, Frame: frame}, Snapshot: text == strings.ToUpper(text)}
	must(0, store.Put(o.t.Context(), o.Store, o.Folder+file.Name(), packed.Bytes()))
}

func (o object) text(files []File) string {
	var all strings.Builder
	for _, file := range files {
		value, _, err := o.Store.Get(o.t.Context(), file.Key)
		must(0, cmp.Or(err, o.inflate(o.t.Context(), &all, value)))
	}
	return all.String()
}

// withHistory gives a test an object of two sessions, and the time just before its first write.
func withHistory(t *testing.T, test func(t *testing.T, o object, began time.Time)) {
	synctest.Test(t, func(t *testing.T) {
		o := newObject(t, new(memory.Store), "database")
		began := time.Now()
		o.begin(1)
		o.write(1, 1, "a")
		o.write(1, 2, "b")
		o.begin(2)
		o.write(2, 0, "AB")
		o.write(2, 1, "c")
		o.write(2, 2, "d")
		o.write(2, 2, "ABCD")
		o.write(2, 3, "e")
		test(t, o, began)
	})
}

func TestEachMomentHasItsState(t *testing.T) {
	withHistory(t, func(t *testing.T, o object, began time.Time) {
		if _, err := o.PositionAt(t.Context(), began); !errors.Is(err, ErrGone) {
			t.Errorf("before the first write: %v", err)
		}
		for i, want := range []string{"a", "ab", "AB", "ABc", "ABCD", "ABCD", "ABCDe"} {
			at := must(o.PositionAt(t.Context(), began.Add(time.Duration(i+1)*time.Minute+30*time.Second)))
			if got := o.text(must(o.StateAt(t.Context(), at))); got != want {
				t.Errorf("after write %d: got %q, want %q", i+1, got, want)
			}
		}
		if _, err := o.StateAt(t.Context(), layout.Position{Session: 2, Frame: 9}); !errors.Is(err, ErrGone) {
			t.Errorf("past the end: %v", err)
		}
	})
}

func TestAnImageBecomesTheStateWholeOrNotAtAll(t *testing.T) {
	withHistory(t, func(t *testing.T, o object, _ time.Time) {
		ctx := t.Context()
		image := must(o.Image(ctx, must(o.StateAt(ctx, layout.Position{Session: 1, Frame: 2}))))
		overtaken := must(o.Claim(ctx))
		last := must(o.Claim(ctx))
		keys := must(store.List(ctx, o.Store, o.Folder))
		if _, err := overtaken.Install(ctx, image); !errors.Is(err, store.ErrConflict) {
			t.Errorf("with a claim that was overtaken: %v", err)
		}
		if left := must(store.List(ctx, o.Store, o.Folder)); !slices.Equal(left, keys) || o.text(must(o.State(ctx))) != "ABCDe" {
			t.Errorf("that left %q", left)
		}
		end := must(last.Install(ctx, image))
		if files := must(o.State(ctx)); o.text(files) != "ab" || End(files) != end || len(files) != 1 {
			t.Errorf("got %q, in %d files", o.text(files), len(files))
		}
	})
}

// A trim that is cut off can leave a session's later batches without its earlier ones.
func TestWhatIsLeftOfATrimmedLogIsNoState(t *testing.T) {
	withHistory(t, func(t *testing.T, o object, _ time.Time) {
		first := must(o.StateAt(t.Context(), layout.Position{Session: 1, Frame: 2}))
		start := layout.Position{Session: 2}
		must(0, o.Trim(t.Context(), start, first[:1]))
		if files, err := o.StateAt(t.Context(), End(first)); !errors.Is(err, ErrGone) {
			t.Errorf("before the start: %q, %v", o.text(files), err)
		}
		if got := o.text(must(o.StateAt(t.Context(), start))); got != "AB" {
			t.Errorf("at the start: %q", got)
		}
	})
}
