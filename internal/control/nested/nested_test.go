package nested

import (
	"encoding/json"
	"strings"
	"testing"
)

// build takes fields as name=value, one to a line.
func build(fields string) (json.RawMessage, error) {
	var v Value
	for line := range strings.SplitSeq(fields, "\n") {
		name, text, _ := strings.Cut(line, "=")
		if err := v.Add(name, text); err != nil {
			return nil, err
		}
	}
	return v.JSON(), nil
}

func TestFieldsBecomeTheValueThatWasFlattened(t *testing.T) {
	for fields, want := range map[string]string{
		"m[owner]=bob":                          `{"owner":"bob"}`,
		"m[a.b]=1\nm[0]=2":                      `{"0":"2","a.b":"1"}`,
		"m[]=a\nm[]=b":                          `["a","b"]`,
		"m[l][][n]=a\nm[l][][t]=x\nm[l][][n]=b": `{"l":[{"n":"a","t":"x"},{"n":"b"}]}`,
		"m[][c][]=a\nm[][c][]=b":                `[{"c":["a","b"]}]`,
		"m[][s][x]=1\nm[][s][y]=2\nm[][s][x]=3": `[{"s":{"x":"1","y":"2"}},{"s":{"x":"3"}}]`,
		"m.l.0.n=a\nm.l.1.t=b\nm.k=":            `{"k":"","l":[{"n":"a"},{"t":"b"}]}`,
	} {
		if got, err := build(fields); err != nil || string(got) != want {
			t.Errorf("%q gave %s, %v; want %s", fields, got, err, want)
		}
	}
}

func TestFieldsThatMakeNoValueAreRefused(t *testing.T) {
	for _, fields := range []string{
		"m=1", "m[a=1", "m[a]=1\nm[a]=2", "m[a]=1\nm[a][b]=2", "m[a][b]=1\nm[a]=2", "m[]=1\nm[a]=2", "m[a]=1\nm[]=2",
		"m.2000000000=1", strings.Repeat("m[]=1\n", MaxSteps) + "m[]=1", "m" + strings.Repeat("[a]", MaxDepth+1) + "=1",
	} {
		if got, err := build(fields); err == nil {
			t.Errorf("%q gave %s", fields, got)
		}
	}
}

func FuzzFields(f *testing.F) {
	f.Add("m[l][][n]=a\nm[l][][n]=b")
	f.Add("m.l.0.n=a\nm.l.1=b")
	f.Fuzz(func(t *testing.T, fields string) {
		if got, err := build(fields); err == nil && !json.Valid(got) {
			t.Errorf("%q gave %q", fields, got)
		}
	})
}
