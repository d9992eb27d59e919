package cache

import (
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// cloudflareLifetimes are Cloudflare's defaults, by status, for a response with no lifetime of its own.
var cloudflareLifetimes = map[int]time.Duration{
	http.StatusOK:               2 * time.Hour,
	http.StatusMovedPermanently: 2 * time.Hour,
	http.StatusFound:            20 * time.Minute,
	http.StatusSeeOther:         20 * time.Minute,
	http.StatusNotFound:         3 * time.Minute,
	http.StatusGone:             3 * time.Minute,
}

// staticExtensions are those that Cloudflare caches by default.
var staticExtensions = strings.Fields(`7z apk avi avif bin bmp bz2 class css csv dmg doc docx ejs eot eps exe flac gif gz
	ico iso jar jpeg jpg js mid midi mkv mp3 mp4 ogg otf pdf pict pls png ppt pptx ps rar svg svgz swf tar tif tiff ttf
	webm webp woff woff2 xls xlsx zip zst`)

// extensionOf returns that of a request's path, with its dot.
func extensionOf(target string) string {
	file, _, _ := strings.Cut(target, "?")
	return strings.ToLower(path.Ext(file))
}

func isStaticFile(target string) bool {
	file, _, _ := strings.Cut(target, "?")
	return file == "/robots.txt" || slices.Contains(staticExtensions, strings.TrimPrefix(extensionOf(file), "."))
}

// heuristicStatuses are those for which RFC 9110 allows a guess.
var heuristicStatuses = []int{200, 203, 204, 300, 301, 308, 404, 405, 410, 414, 501}

const (
	// heuristicShare divides the time since a response last changed, to guess how long it will stay as it is.
	heuristicShare = 10
	maxHeuristic   = 24 * time.Hour
)

// setLifetime reports false if the response has no lifetime, and is given none.
func (r *record) setLifetime(ask *Ask, rules directives, header http.Header, date, answered time.Time) bool {
	switch lifetime, given := ask.lifetimeFor(r.Status); {
	case given:
		r.Born = answered
		r.Lifetime = lifetime
	case rules.has("no-cache"):
	case rules.has("s-maxage"):
		r.Lifetime = seconds(rules["s-maxage"])
	case rules.has("max-age"):
		r.Lifetime = seconds(rules["max-age"])
	case header["Expires"] != nil && targetedRules(header) == nil:
		// One that is not a date means that the response has expired.
		if expires, valid := parseDate(header["Expires"]); valid {
			r.Lifetime = max(expires.Sub(date), 0)
		}
	default:
		return r.setDefaultLifetime(ask, header, date, answered)
	}
	return true
}

// setDefaultLifetime gives a lifetime only where a Worker or the zone asks for that.
// An API that says nothing does not expect one.
func (r *record) setDefaultLifetime(ask *Ask, header http.Header, date, answered time.Time) bool {
	asCloudflare := ask.Everything || ask.Op == Put ||
		ask.DefaultLifetime == catalog.LifetimeCloudflare && isStaticFile(ask.Request.Target)
	if lifetime, listed := cloudflareLifetimes[r.Status]; listed && asCloudflare {
		r.Born = answered
		r.Lifetime = lifetime
		return true
	}
	modified, valid := parseDate(header["Last-Modified"])
	if valid && ask.DefaultLifetime == catalog.LifetimeHeuristic && slices.Contains(heuristicStatuses, r.Status) {
		r.Lifetime = min(max(date.Sub(modified), 0)/heuristicShare, maxHeuristic)
		return true
	}
	return false
}
