package cache

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
)

// This file, fields.go and lifetime.go are RFC 9111 for a shared cache. They do no I/O and read no clock.

// record describes a stored response. It is written to disk as JSON.
type record struct {
	catalog.Purgeable
	// Purges is the checksum of those that selected it when the origin was asked.
	Purges uint64 `json:"purges,omitempty"`

	Status int       `json:"status"`
	Header rawHeader `json:"header"`
	// Varies has the request's values of the headers that Vary names.
	Varies rawHeader `json:"varies,omitempty"`

	// Born is when the response's age was zero.
	Born     time.Time     `json:"born"`
	Lifetime time.Duration `json:"lifetime"`
	// CameAged is set if the origin sent an Age. Even the visitor who caused the fetch is then told one.
	CameAged bool `json:"came_aged,omitempty"`
	// How long past its lifetime it may be served while it is fetched again, and while the origin fails.
	WhileUpdating time.Duration `json:"while_updating,omitempty"`
	IfError       time.Duration `json:"if_error,omitempty"`
	// Public lets it answer requests that have Authorization.
	Public bool `json:"public,omitempty"`

	// Slices is set if the body is not in the record's own file.
	Slices *slicing `json:"slices,omitempty"`
}

// newRecord returns the record to store a response under, or nil and why not. The snapshot is the one
// that the node had when it asked the origin.
func newRecord(
	ask *Ask, snapshot *catalog.Snapshot, code int, sent http.Header, asked, answered time.Time,
) (*record, status) {
	if !ask.takesStatus(code) || ask.CheckType && isDisguised(ask.Request.Target, sent) {
		return nil, bypass
	}
	sentRules := rulesOf(sent)
	header := ask.rewritten(sent)
	rules := rulesOf(header)
	r := &record{Status: code, Varies: rawHeader{}, Public: sentRules.isPublic() || ask.Op == Put}
	request := ask.Request.Header
	if forbidsStoring(sentRules, code, sent) || forbidsStoring(rules, code, header) ||
		request["Authorization"] != nil && !r.Public {
		return nil, bypass
	}
	for _, name := range listed(header["Vary"]) {
		name = http.CanonicalHeaderKey(name)
		r.Varies[name] = []string{varying(request, name)}
	}

	date, dated := parseDate(header["Date"])
	if !dated {
		date = answered
	}
	// Date has whole seconds, so up to one of the age that it shows is rounding.
	r.Born = answered.Add(-max(answered.Sub(date)-time.Second, parseAge(header)+answered.Sub(asked)))
	r.CameAged = header["Age"] != nil
	if !isWholeAnswer(code) || !r.setLifetime(ask, rules, header, date, answered) {
		return nil, dynamic
	}
	lifetime, given := ask.lifetimeFor(code)
	wantsOriginAsked := given && lifetime == 0
	if !wantsOriginAsked && !rules.has("no-cache", "must-revalidate", "proxy-revalidate", "s-maxage") {
		r.WhileUpdating = seconds(rules["stale-while-revalidate"])
		r.IfError = seconds(rules["stale-if-error"])
	}
	r.Lifetime = min(r.Lifetime, catalog.MaxCacheAge)
	if !r.within(answered, r.WhileUpdating) && header["Etag"] == nil && header["Last-Modified"] == nil {
		return nil, bypass
	}

	r.Header = storedHeader(header, date)
	r.Purgeable = ask.purgeable(header)
	r.Purges = snapshot.PurgeSum(&r.Purgeable)
	return r, miss
}

// isPublic reports whether the answer to a request with Authorization may be shared.
func (d directives) isPublic() bool { return d.has("public", "s-maxage", "must-revalidate") }

// mayStorePart reports whether a later part of a stored response is for everyone too.
func mayStorePart(request, header http.Header) bool {
	rules := rulesOf(header)
	return !forbidsStoring(rules, http.StatusOK, header) && (request["Authorization"] == nil || rules.isPublic())
}

func forbidsStoring(rules directives, code int, header http.Header) bool {
	// A field for CDNs is often added to every response, so "private" counts even beside one.
	return rules.has("private", "no-store") || parseDirectives(header["Cache-Control"]).has("private") ||
		rules.has("must-understand") && http.StatusText(code) == "" ||
		header["Set-Cookie"] != nil || slices.Contains(listed(header["Vary"]), "*")
}

// isWholeAnswer is false for a status that answers only a request's range or conditions.
func isWholeAnswer(code int) bool {
	switch code {
	case http.StatusPartialContent, http.StatusNotModified, http.StatusPreconditionFailed,
		http.StatusRequestedRangeNotSatisfiable:
		return false
	}
	return code >= http.StatusOK
}

// storedHeader returns the fields that are kept with a response.
func storedHeader(header http.Header, date time.Time) rawHeader {
	kept := rawHeader{}
	relay.CopyHeader(http.Header(kept), header)
	for _, name := range []string{
		"Age", "Content-Length", "Content-Range", "Cache-Tag", statusHeader,
		"Proxy-Authenticate", "Proxy-Authentication-Info", "Proxy-Authorization",
	} {
		delete(kept, name)
	}
	if _, dated := parseDate(kept["Date"]); !dated {
		kept["Date"] = []string{date.UTC().Format(http.TimeFormat)}
	}
	return kept
}

// within reports whether the response is at most grace past its lifetime.
func (r *record) within(now time.Time, grace time.Duration) bool {
	return now.Sub(r.Born) < r.Lifetime+grace
}

// answers reports whether the response may be used for a request.
func (r *record) answers(request http.Header) bool {
	for name, value := range r.Varies {
		if len(value) != 1 || varying(request, name) != value[0] {
			return false
		}
	}
	return r.Public || request["Authorization"] == nil
}

// isConfirmedBy reports whether a 304 is about this response, and not about another of its URL.
func (r *record) isConfirmedBy(notModified http.Header) bool {
	// Slices that are still to come are known by the refreshed validators, so those must not change.
	if r.Slices != nil {
		return r.hasSameBody(r.refreshed(notModified))
	}
	opaque := func(header http.Header) string { return strings.TrimPrefix(header.Get("Etag"), "W/") }
	return notModified["Etag"] == nil || r.Header["Etag"] == nil || opaque(notModified) == opaque(http.Header(r.Header))
}

// refreshed returns the stored headers with those of a 304.
func (r *record) refreshed(notModified http.Header) http.Header {
	header := http.Header(r.Header).Clone()
	delete(header, "Date")
	header["Cache-Tag"] = r.Tags
	for name, values := range notModified {
		if name != "Content-Encoding" {
			header[name] = values
		}
	}
	return header
}
