package sqltext

import (
	"slices"
	"strings"
	"testing"
)

const trigger = "create temp trigger t after insert on a begin select case when 1 then 2 end; delete from b; END"

func TestSplit(t *testing.T) {
	for text, want := range map[string][]string{
		"\ufeff-- one; two\r\nSELECT 1;\r\n;/* ; */":          {"SELECT 1"},
		"SELECT 'a;''b', \"c;\", [d;], `e;`; SELECT 2 -- end": {"SELECT 'a;''b', \"c;\", [d;], `e;`", "SELECT 2"},
		trigger + "; CREATE TABLE trigger_log (x); SELECT 3":  {trigger, "CREATE TABLE trigger_log (x)", "SELECT 3"},
		"SELECT 'open; string":                                {"SELECT 'open; string"},
	} {
		if got := Split(text); !slices.Equal(got, want) {
			t.Errorf("%q: got %q", text, got)
		}
	}
}

func FuzzSplit(f *testing.F) {
	f.Add(trigger + "; SELECT ';' /* c */; -- d")
	f.Fuzz(func(t *testing.T, text string) {
		for _, statement := range Split(text) {
			if again := Split(statement); !strings.HasPrefix(statement, "\ufeff") && !slices.Equal(again, []string{statement}) {
				t.Fatalf("%q splits again, into %q", statement, again)
			}
		}
	})
}
