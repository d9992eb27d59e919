package route

import (
	"strings"
	"testing"
)

func TestMatches(t *testing.T) {
	for _, c := range []struct {
		pattern, url string
		want         bool
	}{
		{"example.com", "http example.com /", true},
		{"example.com", "http example.com /a", false},
		{"example.com/a", "http example.com /a?x=1", false},
		{"example.com/a*", "https example.com /ab?x=1", true},
		{"example.com/a/*", "https example.com /a", false},
		{"example.com/A*", "https example.com /a", false},
		{"HTTPS://Example.COM./*", "https example.com /a", true},
		{"https://example.com/*", "http example.com /a", false},
		{"*.example.com/*", "http example.com /", false},
		{"*.example.com/*", "http a.b.example.com /", true},
		{"*example.com/*", "http example.com /", true},
		{"*/*", "http any.test /a", true},
		{"*-api.example.com/*", "http eu-api.example.com /", true},
		{"bücher.example/é*", "http xn--bcher-kva.example /%C3%A9t", true},
	} {
		p, err := Parse(c.pattern)
		url := strings.Fields(c.url)
		if err != nil || p.Matches(url[0], url[1], url[2]) != c.want {
			t.Errorf("%s on %s: want %v (%v)", c.pattern, c.url, c.want, err)
		}
	}
}

func TestBadPatterns(t *testing.T) {
	for pattern, want := range map[string]string{
		"example.com/*.jpg":  "* may only",
		"example.com*":       "* may only",
		"example.com/?a=*":   "query",
		"ftp://example.com/": "scheme",
		"example.com:8080/*": "port",
		"*./*":               "not a hostname",
		"a b.com/*":          "not a hostname",
	} {
		if _, err := Parse(pattern); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", pattern, err, want)
		}
	}
}

func TestSplitHost(t *testing.T) {
	for header, want := range map[string]string{
		"Shop.Example.com.:8443": "shop.example.com shop.example.com:8443",
		"a.b.":                   "a.b a.b",
		"[::1]":                  "[::1] [::1]",
		"[::1]:80":               "[::1] [::1]:80",
	} {
		if name, authority := SplitHost(header); name+" "+authority != want {
			t.Errorf("%s: got %s %s", header, name, authority)
		}
	}
}

// The catalog stores a pattern as text, so every pattern must read back as itself.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{"https://*.example.com/a/*", "*-x.é.com./é ", "a/b://c"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if p, err := Parse(text); err == nil {
			if again, err := Parse(p.String()); err != nil || again != p {
				t.Fatalf("%q became %+v, then %+v (%v)", text, p, again, err)
			}
		}
	})
}
