package encoding

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// minSize is the shortest body that is compressed. A shorter one would grow.
const minSize = 50

// compressibleTypes are the media types that Cloudflare compresses. Server-sent events are not among them.
var compressibleTypes = func() map[string]bool {
	subtypes := map[string]string{
		"text": "css html javascript js plain richtext x-component x-java-source x-markdown x-script xml",
		"application": "eot font font-sfnt font-woff geo+json graphql+json javascript javascript-binast json ld+json " +
			"manifest+json opentype otf rss+xml truetype ttf vnd.api+json vnd.ms-fontobject wasm x-httpd-cgi " +
			"x-javascript x-opentype x-otf x-perl x-protobuf x-ttf xhtml+xml xml",
		"font":      "otf ttf x-woff",
		"image":     "svg+xml vnd.microsoft.icon x-icon",
		"multipart": "bag mixed",
	}
	all := map[string]bool{}
	for kind, list := range subtypes {
		for subtype := range strings.FieldsSeq(list) {
			all[kind+"/"+subtype] = true
		}
	}
	return all
}()

// plan is what happens to a response's body. It passes untouched if from and to are the same.
type plan struct {
	from, to Coding
	// varies is set if another visitor could get another coding.
	varies bool
	// length is that of the body as it comes, or -1.
	length int64
}

func planFor(accepted Accepted, status int, h http.Header) plan {
	p := plan{length: -1}
	if codings := h["Content-Encoding"]; codings != nil {
		coding, known := parseCoding(strings.Join(codings, ","))
		if !known {
			return p
		}
		p.from = coding
		p.to = coding
	}
	if length, err := strconv.ParseUint(first(h["Content-Length"]), 10, 63); err == nil {
		p.length = int64(length)
	}
	hasBody := status >= http.StatusOK && status != http.StatusNoContent && status != http.StatusNotModified &&
		p.length != 0
	// A range counts bytes of the coding that it was cut from.
	if !hasBody || status == http.StatusPartialContent {
		return p
	}
	// A Worker is told that any visitor takes gzip and Brotli. So if this one does not, the coding is of the node's asking.
	if hasDirective(h, "no-transform") {
		p.varies = p.from != Identity
		if !accepted.Has(p.from) {
			p.to = Identity
		}
		return p
	}
	worthCompressing := (p.length < 0 || p.length >= minSize) && isCompressible(status, h)
	p.varies = worthCompressing || p.from != Identity
	if p.from != Identity && accepted.Has(p.from) {
		return p
	}
	p.to = Identity
	if worthCompressing {
		p.to = accepted.Best()
	}
	return p
}

func isCompressible(status int, h http.Header) bool {
	if status != http.StatusOK && status != http.StatusForbidden && status != http.StatusNotFound {
		return false
	}
	mediaType, _, _ := strings.Cut(first(h["Content-Type"]), ";")
	return compressibleTypes[strings.ToLower(strings.TrimSpace(mediaType))]
}

// isRepeated reports whether the same body is likely to come again, and to arrive at once: a hit
// of the cache, a static file, or an object from a bucket.
func isRepeated(h http.Header) bool {
	if hasDirective(h, "no-store") || hasDirective(h, "private") {
		return false
	}
	switch first(h["Cf-Cache-Status"]) {
	case "":
		return h["Etag"] != nil
	case "HIT", "STALE", "UPDATING", "REVALIDATED":
		return true
	}
	return false
}

func hasDirective(h http.Header, directive string) bool {
	return httpguts.HeaderValuesContainsToken(h["Cache-Control"], directive)
}

func first(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[0]
}

// The functions below replace a header's values and never change them, as the cache shares its own.

var varyByEncoding = []string{"Accept-Encoding"}

func addVary(h http.Header) {
	vary := h["Vary"]
	switch {
	case vary == nil:
		h["Vary"] = varyByEncoding
	case !httpguts.HeaderValuesContainsToken(vary, "Accept-Encoding") && !slices.Contains(vary, "*"):
		h["Vary"] = []string{strings.Join(vary, ", ") + ", Accept-Encoding"}
	}
}

// describeAs makes the headers true of the body in another coding.
func describeAs(h http.Header, coding Coding) {
	for _, name := range []string{
		"Content-Encoding", "Content-Length", "Accept-Ranges", "Content-Md5", "Content-Digest", "Repr-Digest", "Digest",
	} {
		delete(h, name)
	}
	if coding != Identity {
		h["Content-Encoding"] = []string{coding.String()}
	}
	weakenETag(h)
}

// weakenETag keeps a tag good for If-None-Match, but not for If-Range, which needs the same bytes.
func weakenETag(h http.Header) {
	if tag := first(h["Etag"]); strings.HasPrefix(tag, `"`) {
		h["Etag"] = []string{"W/" + tag}
	}
}
