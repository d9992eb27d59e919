package cache

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
)

// This file is RFC 9111 for a shared cache. It does no I/O and reads no clock.

// defaultLifetime is for a response with none of its own that a Worker asks to have kept.
const defaultLifetime = 2 * time.Hour

// record describes a stored response. It is written to disk as JSON.
type record struct {
	Account string `json:"account"`
	Host    string `json:"host"`
	// URL has no scheme.
	URL  string   `json:"url"`
	Tags []string `json:"tags,omitempty"`
	// Catalog is the change that the node had reached when it asked the origin.
	Catalog uint64 `json:"catalog"`

	Status int       `json:"status"`
	Header rawHeader `json:"header"`
	// Varies has the request's values of the headers that Vary names.
	Varies rawHeader `json:"varies,omitempty"`

	// Born is when the response's age was zero.
	Born     time.Time     `json:"born"`
	Lifetime time.Duration `json:"lifetime"`
	// How long past its lifetime it may be served while it is fetched again, and while the origin fails.
	WhileUpdating time.Duration `json:"while_updating,omitempty"`
	IfError       time.Duration `json:"if_error,omitempty"`
	// Public lets it answer requests that have Authorization.
	Public bool `json:"public,omitempty"`
}

type directives map[string]string

// parseDirectives reads Cache-Control. Of two with one name, the first counts.
func parseDirectives(lines []string) directives {
	d := directives{}
	for _, line := range lines {
		for quoted, start, at := false, 0, 0; at <= len(line); at++ {
			if at < len(line) && (quoted || line[at] != ',') {
				// A quote that is never closed must not hide a "private" after it.
				quoted = line[at] == '"' && !quoted && strings.Contains(line[at+1:], `"`) || line[at] != '"' && quoted
				continue
			}
			name, value, _ := strings.Cut(line[start:at], "=")
			name = strings.ToLower(strings.TrimSpace(name))
			if !d.has(name) {
				d[name] = strings.Trim(value, "\" \t")
			}
			start = at + 1
		}
	}
	return d
}

func (d directives) has(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { _, ok := d[name]; return ok })
}

// seconds reads a number of them. What is not one counts as none.
func seconds(text string) time.Duration {
	n, _ := strconv.ParseUint(text, 10, 31) // It gives the largest number on overflow.
	return time.Duration(n) * time.Second
}

func listed(lines []string) (items []string) {
	for _, line := range lines {
		for item := range strings.SplitSeq(line, ",") {
			item = strings.TrimSpace(item)
			if item != "" {
				items = append(items, item)
			}
		}
	}
	return items
}

// varying is a request header as it is compared.
func varying(request http.Header, name string) string {
	if name == "Accept-Encoding" {
		return strings.ToLower(strings.Join(listed(request[name]), ","))
	}
	return strings.Join(request[name], ", ")
}

// newRecord returns the record to store a response under, or nil and why not.
func newRecord(ask *Ask, number uint64, code int, header http.Header, asked, answered time.Time) (*record, status) {
	rules := parseDirectives(header["Cache-Control"])
	private := rules.has("private")
	if own := header["Cdn-Cache-Control"]; own != nil {
		rules = parseDirectives(own)
	}
	r := &record{
		Account: ask.Account, Catalog: number, Status: code, Header: rawHeader{}, Varies: rawHeader{},
		Public: rules.has("public", "s-maxage", "must-revalidate"),
	}
	request := ask.Request.Header
	if private || rules.has("private", "no-store") || header["Set-Cookie"] != nil ||
		request["Authorization"] != nil && !r.Public && ask.Op != Put {
		return nil, bypass
	}
	r.Public = r.Public || ask.Op == Put
	for _, name := range listed(header["Vary"]) {
		if name == "*" {
			return nil, bypass
		}
		name = http.CanonicalHeaderKey(name)
		r.Varies[name] = []string{varying(request, name)}
	}

	date, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		date = answered
	}
	// Date has whole seconds, so up to one of the age that it shows is rounding.
	r.Born = answered.Add(-max(answered.Sub(date)-time.Second, seconds(header.Get("Age"))+answered.Sub(asked)))
	usual := slices.Contains([]int{200, 203, 204, 300, 301, 308, 404, 410}, code)
	switch {
	case code < 200 || code == http.StatusPartialContent || code == http.StatusNotModified ||
		code == http.StatusPreconditionFailed || code == http.StatusRequestedRangeNotSatisfiable:
		return nil, dynamic
	case ask.TTL != nil && usual:
		r.Born = answered
		r.Lifetime = time.Duration(min(*ask.TTL, 1<<31)) * time.Second
	case rules.has("no-cache"):
	case rules.has("s-maxage"):
		r.Lifetime = seconds(rules["s-maxage"])
	case rules.has("max-age"):
		r.Lifetime = seconds(rules["max-age"])
	case header["Expires"] != nil:
		if expires, err := http.ParseTime(header.Get("Expires")); err == nil {
			r.Lifetime = max(expires.Sub(date), 0)
		}
	case usual && (ask.Everything || ask.Op == Put):
		r.Born = answered
		r.Lifetime = defaultLifetime
	default:
		// RFC 9111 allows guessing a lifetime. An API that says nothing does not expect it.
		return nil, dynamic
	}
	if !rules.has("no-cache", "must-revalidate", "proxy-revalidate", "s-maxage") {
		r.WhileUpdating = seconds(rules["stale-while-revalidate"])
		r.IfError = seconds(rules["stale-if-error"])
	}
	r.Lifetime = min(r.Lifetime, catalog.MaxCacheAge)
	if !r.within(answered, r.WhileUpdating) && header["Etag"] == nil && header["Last-Modified"] == nil {
		return nil, bypass
	}

	relay.CopyHeader(http.Header(r.Header), header)
	for _, name := range []string{"Age", "Content-Length", "Cache-Tag", statusHeader} {
		delete(r.Header, name)
	}
	if r.Header["Date"] == nil {
		r.Header["Date"] = []string{date.UTC().Format(http.TimeFormat)}
	}
	r.Host, r.URL = Identify(ask.URL())
	for _, tag := range slices.Concat(listed(header["Cache-Tag"]), ask.Tags) {
		r.Tags = append(r.Tags, strings.ToLower(tag))
	}
	return r, miss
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
