package serverlist

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hearth-workers/hearth/ring"
)

const two = "[{a:80 1 [] false} {b:80 2 [ssd gpu] false}]"

var files = map[string]string{
	"a:80\nb:80,2,ssd gpu": two,
	"sep=;\r\nOur servers;;\r\n\r\nWeight;Server Name;Features\r\n;a:80\r\n2,0;b:80;\"SSD, GPU\"\r\n;;\r\n": two,
	"# note\nname\tweight\tfeatures\na:80\t\t\nb:80\t2\tssd|gpu\n":                                          two,
	"a:80, 1\rb:80, 2, ssd, gpu\r": two,
	"http { upstream u { # x\n hash $a${b} consistent;\n server a:80 max_fails=2;\n server \"b:80\" weight=2 down; }\n server { listen 80; } }": "[{a:80 1 [] false} {b:80 2 [] true}]",
	"server a:80;\nserver unix:/b;\n": "[{a:80 1 [] false} {unix:/b 1 [] false}]",

	"```csv\na:80\nb:80,2,ssd gpu\n```\n":  two,
	"a,1\nb,1.5":                           `line 2: the weight "1.5"`,
	",a:80\n,b:80,2E+00,ssd gpu":           two,
	"a,1,eu.":                              "line 1: the features",
	"a;1.000":                              `line 1: the weight "1.000"`,
	"a,1\n\na,2":                           "line 3: a is also on line 1",
	"a 1\nb 2":                             `line 1: "a 1" is not`,
	"name,weight\na,1\nTotal,1":            "line 3",
	"name,size\na,4":                       `line 1: there is a column of numbers`,
	"upstream u {\nserver a\nserver b;\n}": "line 2: server a lacks its ;",
	"upstream u {\nhash $a consistent\nserver b;\n}":       "line 2: hash lacks its ;",
	"upstream u {\nserver a backup;\n}":                    "line 2: nginx does not allow backup",
	"upstream u {\nserver a;\n":                            "line 1: this block is never closed",
	"upstream u { server a; }\nupstream v { server b; }\n": "line 2: there are several",
	"": "there is no server",
}

func TestRead(t *testing.T) {
	for text, want := range files {
		list, err := Read(strings.NewReader(text), "")
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(list.Servers)
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%q\n got %s\nwant %s", text, got, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	for text := range files {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if list, err := Read(strings.NewReader(text), ""); err == nil {
			if _, err := ring.New(ring.Rendezvous, list.Servers); err != nil {
				t.Fatal(err)
			}
		}
	})
}
