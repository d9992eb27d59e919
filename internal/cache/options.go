package cache

import (
	"maps"
	"mime"
	"net/http"
	"slices"
	"strings"
	"time"
)

// Options are what a Worker's fetch() may set.
type Options struct {
	// Bypass leaves the cache out, and Revalidate asks the origin even about a fresh response.
	Bypass     bool `json:"bypass,omitempty"`
	Revalidate bool `json:"revalidate,omitempty"`
	// TTL, in seconds, takes the place of the response's own lifetime. TTLByStatus comes before it.
	TTL         *int64      `json:"ttl,omitempty"`
	TTLByStatus []StatusTTL `json:"ttl_by_status,omitempty"`
	// CacheControl takes the place of the response's own.
	CacheControl string `json:"cache_control,omitempty"`
	// Everything takes any path, and gives a default lifetime to a response that has none.
	Everything bool     `json:"everything,omitempty"`
	Key        string   `json:"key,omitempty"`
	Tags       []string `json:"tags,omitempty"`
	// Strip names headers that are not stored.
	Strip []string `json:"strip,omitempty"`
	// CheckType keeps out a static file whose Content-Type is not that of its extension.
	CheckType bool `json:"check_type,omitempty"`
}

// StatusTTL is a lifetime in seconds for a range of statuses. With a negative one they are not stored.
type StatusTTL struct {
	First int   `json:"first"`
	Last  int   `json:"last"`
	TTL   int64 `json:"ttl"`
}

// ShapesEntry reports whether the options can have something else stored than a visitor's request would.
func (o *Options) ShapesEntry() bool {
	return o.TTL != nil || len(o.TTLByStatus) > 0 || o.CacheControl != "" || o.Everything || o.Key != "" || len(o.Strip) > 0
}

// ruleFor returns the narrowest range that has a status, or nil.
func (o *Options) ruleFor(status int) (narrowest *StatusTTL) {
	for i, rule := range o.TTLByStatus {
		holds := rule.First <= status && status <= rule.Last
		if holds && (narrowest == nil || rule.Last-rule.First < narrowest.Last-narrowest.First) {
			narrowest = &o.TTLByStatus[i]
		}
	}
	return narrowest
}

// ttlStatuses are those that Options.TTL applies to.
var ttlStatuses = []int{200, 203, 204, 300, 301, 308, 404, 410}

// lifetimeFor returns the lifetime that the Worker has given to a status, if it has.
func (o *Options) lifetimeFor(status int) (_ time.Duration, given bool) {
	var ttl int64
	if rule := o.ruleFor(status); rule != nil {
		ttl = rule.TTL
	} else if o.TTL != nil && slices.Contains(ttlStatuses, status) {
		ttl = *o.TTL
	} else {
		return 0, false
	}
	return time.Duration(min(ttl, 1<<31)) * time.Second, true
}

// rewritten returns a response's headers as the Worker wants them stored.
func (o *Options) rewritten(header http.Header) http.Header {
	if o.CacheControl == "" && len(o.Strip) == 0 {
		return header
	}
	header = maps.Clone(header)
	for _, name := range o.Strip {
		delete(header, name)
	}
	if o.CacheControl != "" {
		header["Cache-Control"] = []string{o.CacheControl}
		for _, name := range targetedFields {
			delete(header, name)
		}
	}
	return header
}

// isDisguised reports whether a response is not the static file that its path makes it seem, as
// when an origin answers /account/x.css with the page /account.
func isDisguised(target string, header http.Header) bool {
	family := func(mediaType string) string {
		mediaType, _, _ = mime.ParseMediaType(mediaType)
		kind, subtype, _ := strings.Cut(mediaType, "/")
		if kind == "text" || kind == "application" {
			return subtype
		}
		return kind
	}
	got := family(header.Get("Content-Type"))
	return isStaticFile(target) && got != "octet-stream" && got != family(mime.TypeByExtension(extensionOf(target)))
}
