package rule

import (
	"net/http"
	"strings"
	"testing"
)

var request = Request{
	Scheme: "https", Host: "shop.test", Method: "GET", IP: "192.0.2.7", Target: "/A/b.JS?x=1", Path: "/A/b.JS",
	Header: http.Header{"User-Agent": {`say "hi"`}},
}

var examples = map[string]bool{
	`ip.src in {192.0.2.0/24 2001:db8::/32}`:                 true,
	`ip.src != 192.0.2.7`:                                    false,
	`http.request.uri.path.extension in {"js" "css"}`:        true,
	`ends_with(lower(http.request.uri.path), ".js") and ssl`: true,
	`starts_with(http.request.uri.path, "/a")`:               false,
	`http.request.full_uri wildcard "https://*.test/a/*=1"`:  true,
	`http.user_agent eq "say \"hi\""`:                        true,
	`http.request.uri matches r"\.JS\?"`:                     true,
	`ssl or ssl and not ssl`:                                 true,
	`(ssl or ssl) && !ssl`:                                   false,
	`ssl xor http.request.uri.query contains "x"`:            false,
}

func TestRules(t *testing.T) {
	for expression, want := range examples {
		if rule, err := Parse(expression); err != nil || rule(request) != want {
			t.Errorf("%s: want %v (%v)", expression, want, err)
		}
	}
}

func TestWhatCannotBeEvaluatedIsRefused(t *testing.T) {
	for expression, want := range map[string]string{
		``: "the end", `ip.geoip.country eq "GB"`: "a field", `ip.src in $office`: "needs {", `ip.src eq 1.2.3`: "no IP address",
		`http.host eq shop`: "double quotes", `http.host gt "a"`: "no operator", `http.host ~ "("`: "regexp", `ssl ssl`: "or the end",
		strings.Repeat("(", 100): "nested", strings.Repeat(" ", 5000): "limit",
	} {
		if _, err := Parse(expression); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %q", expression, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for expression := range examples {
		f.Add(expression)
	}
	f.Fuzz(func(t *testing.T, expression string) {
		rule, err := Parse(expression)
		if opposite, refused := Parse("not (" + expression + ")"); err == nil && refused == nil && rule(request) == opposite(request) {
			t.Fatal("it equals its opposite")
		}
	})
}
