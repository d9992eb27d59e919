package cache

import (
	"net/http"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/cache/origin"
	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
)

// Op is what is asked of the cache.
type Op string

const (
	// Fetch answers from the cache or else from the origin.
	Fetch Op = "fetch"
	// Match, Put and Delete are the Cache API, in workerd's protocol.
	Match  Op = "match"
	Put    Op = "put"
	Delete Op = "delete"
	// pull is how a new owner asks the old one, and a borrower the owner. recall ends a borrower's copy.
	pull   Op = "pull"
	recall Op = "recall"
)

// Ask is a request to the cache.
type Ask struct {
	Op      Op     `json:"op"`
	Account string `json:"account"`
	// Zone is the ID of the zone that has the entry, and whose purges apply. It is empty for none.
	Zone string `json:"zone,omitempty"`
	// Namespace is that of caches.open, or empty.
	Namespace string        `json:"namespace,omitempty"`
	Scheme    string        `json:"scheme"`
	Origin    origin.Server `json:"origin"`
	Features  []string      `json:"features,omitempty"`
	// Catalog is the change that the asking node has reached.
	Catalog uint64 `json:"catalog"`
	// AllPaths and DefaultLifetime are the settings of the URL's zone.
	AllPaths        bool   `json:"all_paths,omitempty"`
	DefaultLifetime string `json:"default_lifetime,omitempty"`
	// Borrower names the node that pulls, if it wants a copy.
	Borrower string `json:"borrower,omitempty"`
	Options

	Request *relay.Request `json:"-"`
}

// NewAsk prepares a Fetch for an account. A URL in one of its zones goes to
// the zone's origin, if that has one, and is the same on every port.
func NewAsk(
	snapshot *catalog.Snapshot, account string, zone *catalog.Zone, scheme, host string, req *relay.Request,
) Ask {
	ask := Ask{Op: Fetch, Account: account, Scheme: scheme, Catalog: snapshot.Number, Request: req}
	if zone != nil && zone.Account == account {
		ask.BelongTo(zone)
		ask.AllPaths = zone.CacheAll
		ask.DefaultLifetime = zone.DefaultLifetime
		if url := snapshot.OriginOf(zone, host); url != "" {
			ask.Origin = origin.Server{URL: url, Trusted: true}
			req.Host = host
			return ask
		}
	}
	ask.Origin.URL = scheme + "://" + req.Host
	return ask
}

// BelongTo makes the entry a zone's. NewAsk has made it that of the URL's zone, if that is the account's.
func (a *Ask) BelongTo(zone *catalog.Zone) {
	a.Zone = zone.ID
	a.Features = zone.Features
}

// URL is the key on the ring.
func (a *Ask) URL() string {
	if a.Key != "" {
		return a.Key
	}
	return a.Scheme + "://" + a.Request.Host + a.Request.Target
}

// takesAnyStatus reports whether the URL's responses may be stored, as far as their own headers allow.
// As at Cloudflare, only static files may, unless the zone or the Worker asks for more. Origins that
// were written for it answer by cookie or by API key, with a max-age that is meant for the browser.
func (a *Ask) takesAnyStatus() bool {
	return a.Op != Fetch || a.AllPaths || a.Everything || a.TTL != nil && *a.TTL > 0 || a.CacheControl != "" ||
		isStaticFile(a.Request.Target)
}

// takesStatus is takesAnyStatus for one status, for which the Worker may have a rule.
func (a *Ask) takesStatus(status int) bool {
	// A lifetime of 0 is often meant as "do not cache", so it asks for no further path.
	if rule := a.ruleFor(status); rule != nil && rule.TTL != 0 {
		return rule.TTL > 0
	}
	return a.takesAnyStatus()
}

// purgeable returns what purges select the response by.
func (a *Ask) purgeable(header http.Header) catalog.Purgeable {
	p := catalog.Purgeable{Account: a.Account, Zone: a.Zone, URLs: []string{BareURL(a.Request.Host + a.Request.Target)}}
	if a.Key != "" {
		p.URLs = append(p.URLs, BareURL(a.Key))
	}
	for _, tag := range slices.Concat(listed(header["Cache-Tag"]), a.Tags) {
		p.Tags = append(p.Tags, strings.ToLower(tag))
	}
	return p
}

// needsOrigin reports whether a Fetch leaves the cache out, or has a condition that only the origin may judge.
func (a *Ask) needsOrigin() bool {
	header := a.Request.Header
	return a.Op == Fetch && (a.Bypass || header["If-Match"] != nil || header["If-Unmodified-Since"] != nil)
}

// detached returns a GET that may outlive the visitor's request, which is reused once its handler returns.
func (a *Ask) detached() *Ask {
	own := *a
	own.Request = asGet(a.Request)
	return &own
}

// asGet returns a GET for the same URL, with its own copy of the headers.
func asGet(req *relay.Request) *relay.Request {
	return &relay.Request{Method: http.MethodGet, Target: req.Target, Host: req.Host, Header: req.Header.Clone()}
}

// notice returns an Ask that tells another node of a change to the URL.
func (a *Ask) notice(op Op) *Ask {
	own := *a
	own.Op = op
	own.Request = &relay.Request{Method: http.MethodDelete, Target: a.Request.Target, Host: a.Request.Host}
	return &own
}
