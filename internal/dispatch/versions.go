package dispatch

import (
	"math/rand/v2"
	"net/http"

	"github.com/dunglas/httpsfv"
	"github.com/zeebo/xxh3"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// Cloudflare's headers for steering a request to one version of a gradual deployment.
const (
	// versionKeyHeader keeps all requests that have one value on one version.
	versionKeyHeader = "Cloudflare-Workers-Version-Key"
	// overridesHeader is a structured dictionary of versions' IDs, by the names of Workers.
	overridesHeader = "Cloudflare-Workers-Version-Overrides"
)

// ChooseVersion picks the live version for a request. ok is false if the Worker is nil or has no deployment.
// As at Cloudflare, an override that is malformed or names no version of the deployment does not apply.
func ChooseVersion(w *catalog.Worker, header http.Header) (_ catalog.Traffic, ok bool) {
	if w == nil {
		return catalog.Traffic{}, false
	}
	if lines := header[overridesHeader]; lines != nil {
		wanted := overrideFor(w.Key.Name(), lines)
		for _, live := range w.Live {
			if live.Version == wanted {
				return live, true
			}
		}
	}
	draw := rand.Float64()
	if key := header[versionKeyHeader]; key != nil {
		draw = drawOf(xxh3.HashString(w.Tag + key[0]))
	}
	return w.LiveVersion("", draw)
}

// drawOf turns a hash into a number from 0 up to 1.
func drawOf(hash uint64) float64 { return float64(hash>>11) / (1 << 53) }

func overrideFor(worker string, lines []string) (version string) {
	if dictionary, err := httpsfv.UnmarshalDictionary(lines); err == nil {
		member, _ := dictionary.Get(worker)
		item, _ := member.(httpsfv.Item)
		version, _ = item.Value.(string)
	}
	return version
}
