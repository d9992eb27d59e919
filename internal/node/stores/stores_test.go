package stores

import (
	"strings"
	"testing"
)

func TestNoNameHasAPassword(t *testing.T) {
	for url, want := range map[string]string{
		"/var/lib/a:b@c":                                "/var/lib/a:b@c",
		"s3://bucket/prefix":                            "s3://bucket/prefix",
		"postgres://app:secret@db:5432,other/shop":      "postgres://db:5432,other/shop",
		"postgresql://db/shop?user=app&password=secret": "postgresql://db/shop",
		"postgress://app:secret@db/shop":                "postgress://db/shop",
		"postgres://app:12/secret@db/shop":              "the URL",
		"postgres://app:se?cret@db/shop":                "the URL",
		"postgres://app:se@cret@db/shop":                "the URL",
		"postgres://db/shop?password=se@cret":           "the URL",
		"postgres:/app:secret@db/shop":                  "the URL",
		"postgres://app:secret%40db/shop":               "the URL",
		"postgres://db/shop&password=secret":            "the URL",
		"postgres://app:secret@[::1]:5432/shop":         "postgres://[::1]:5432/shop",
		"host=db password=secret":                       "the URL",
	} {
		if got := Name(url); got != want {
			t.Errorf("%s is shown as %s", url, got)
		}
		if _, err := parse(url); want == "the URL" && err == nil {
			t.Errorf("%s is not refused", url)
		}
	}
}

func FuzzName(f *testing.F) {
	f.Add("app", "?/@", "db/shop")
	f.Fuzz(func(t *testing.T, user, more, rest string) {
		const secret = "SECRET"
		if strings.Contains(user+more+rest, secret[:1]) || strings.Contains(user, "@") {
			t.Skip()
		}
		for _, password := range []string{secret + more, more + secret} {
			if name := Name("postgres://" + user + ":" + password + "@" + rest); strings.Contains(name, secret) {
				t.Errorf("with the password %q: %s", password, name)
			}
		}
	})
}
