package cache

import (
	"crypto/sha256"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog/route"
)

// id names a zone's URL in a namespace, or one variant of it.
type id [16]byte

func hashOf(parts ...string) id {
	text := make([]byte, 0, 512)
	for _, part := range parts {
		text = append(append(text, part...), '\n') // Only the last part can contain one.
	}
	sum := sha256.Sum256(text)
	return id(sum[:16])
}

// The origin is part of the id, so that a zone with a new one starts afresh.
// Only a zone's counts: any other follows from the URL, or a Worker chose the key.
func idOf(ask *Ask) id {
	server := ""
	if ask.Origin.Trusted {
		server = ask.Origin.URL
	}
	return hashOf(ask.Account, ask.Zone, ask.Namespace, server, ask.Origin.Via, ask.URL())
}

func (r *record) variant() id {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(r.Varies)) {
		parts = append(append(parts, name), r.Varies[name]...)
	}
	return hashOf(parts...)
}

// BareURL returns a URL as purges select it: without its scheme, port and fragment.
func BareURL(url string) string {
	// A URL that has no scheme may have another URL in its path.
	if scheme, rest, found := strings.Cut(url, "://"); found && !strings.Contains(scheme, "/") {
		url = rest
	}
	url, _, _ = strings.Cut(url, "#")
	authority, path, _ := strings.Cut(url, "/")
	host, _ := route.SplitHost(authority)
	return host + "/" + path
}

// rawHeader keeps values that are not UTF-8, which JSON strings would not.
type rawHeader http.Header

func convert[From, To string | []byte](from map[string][]From) map[string][]To {
	to := make(map[string][]To, len(from))
	for name, values := range from {
		to[name] = make([]To, len(values))
		for i, value := range values {
			to[name][i] = To(value)
		}
	}
	return to
}

func (h rawHeader) MarshalJSON() ([]byte, error) { return json.Marshal(convert[string, []byte](h)) }

func (h *rawHeader) UnmarshalJSON(data []byte) error {
	var raw map[string][][]byte
	err := json.Unmarshal(data, &raw)
	*h = convert[[]byte, string](raw)
	return err
}
