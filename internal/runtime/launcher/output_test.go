package launcher

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

func TestALinesMarkIsCutOffOnlyIfItIsWhole(t *testing.T) {
	for line, want := range map[string][2]string{
		mark + "ray/1" + mark + " text":              {"ray/1", "text"},
		mark + "text":                                {"", mark + "text"},
		"text" + mark + "a" + mark:                   {"", "text" + mark + "a" + mark},
		mark + strings.Repeat("x", 2*maxName) + mark: {strings.Repeat("x", maxName), ""},
	} {
		if record, text := cutMark(line); record != want[0] || text != want[1] {
			t.Errorf("%q: got %q and %q", line, record, text)
		}
	}
}

func TestAFloodOfOutputIsCutAndCountedInTheNodesLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logged strings.Builder
		l := &Launcher{config: Config{Log: slog.New(slog.NewTextHandler(&logged, nil))}}
		o := l.newOutput(invocation.NewCaller(&catalog.Manifest{Worker: "account/app"}, catalog.Ref{}))
		for range 1500 {
			o.take(workerd.Log{Message: "noise"})
		}
		time.Sleep(time.Second)
		o.take(workerd.Log{Message: "later"})
		if lines := strings.Count(logged.String(), "\n"); lines != 1001 || !strings.HasSuffix(logged.String(), "text=later dropped_before=500\n") {
			t.Errorf("%d lines, which end in %q", lines, logged.String()[logged.Len()-100:])
		}
	})
}

func TestAStackIsMappedToItsSourceAsFarAsItsMapAllows(t *testing.T) {
	c := catalogtest.New(t)
	module := func(name, text string) catalog.Module {
		id := blob.Sum([]byte(text))
		if _, err := c.Store.Write(t.Context(), id.Key(), []byte(text), ""); err != nil {
			t.Fatal(err)
		}
		return catalog.Module{Name: name, Content: catalog.Content{Blob: id}}
	}
	l := &Launcher{config: Config{Catalog: c.Catalog}, life: t.Context()}
	mapStack := l.sourceMapper([]catalog.Module{
		module("index.js.map", `{"version": 3, "sources": ["src/app.ts"], "names": [], "mappings": "AAIE"}`),
		module("broken.js.map", `{"version": 3, "sources": [], "names": [], "mappings": "AUAA"}`),
	})
	const want = "at f (src/app.ts:5:3) at broken.js:1:1 at other.js:1:1"
	if got := mapStack("at f (file:///bundle/index.js:1:1) at broken.js:1:1 at other.js:1:1"); got != want {
		t.Errorf("got %q", got)
	}
}
