package catalog

import (
	"encoding/json"
	"maps"
	"runtime"
	"slices"
	"testing"
	"weak"
)

func leanWorkers(t *testing.T, rows map[string]string) *Table[Worker] {
	t.Helper()
	workers := &NewSnapshot().Workers
	for key, text := range rows {
		if err := workers.apply(op{Key: key, Value: json.RawMessage(text)}); err != nil {
			t.Fatal(err)
		}
	}
	return workers
}

func TestALeanRowIsDecodedOnlyWhileItIsHeld(t *testing.T) {
	workers := leanWorkers(t, map[string]string{"a/x": `{"tag":"one"}`})
	held := workers.Get("a/x")
	runtime.GC()
	if workers.Get("a/x") != held {
		t.Error("a row that is held was decoded again")
	}
	watched := weak.Make(held)
	runtime.GC()
	if watched.Value() != nil {
		t.Error("the table keeps a row that nothing holds")
	}
	if got := workers.Get("a/x").Tag; got != "one" {
		t.Errorf("the row came back with the tag %q", got)
	}
}

func TestMentioningFindsFieldsAndValues(t *testing.T) {
	workers := leanWorkers(t, map[string]string{
		"a/plain":  `{"tag":"logger-2"}`,
		"a/tailed": `{"tails":["logger","a\u003cb"]}`,
		"b/tailed": `{"tails":["logger"]}`,
	})
	for _, text := range []string{"tails", "logger", "a<b"} {
		if got := slices.Collect(maps.Keys(maps.Collect(workers.Mentioning("a/", text)))); !slices.Equal(got, []string{"a/tailed"}) {
			t.Errorf("%q is mentioned by %q", text, got)
		}
	}
}
