package edge

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
)

// describeVisitor sets the headers that a Worker or an origin trusts the platform for, and drops
// those of them that Hearth has no value for.
func describeVisitor(v *visit) {
	h := v.req.Header
	for name := range h {
		switch name {
		case "Cf-Connecting-Ipv6", "Cf-Pseudo-Ipv4", "Cf-Worker", "True-Client-Ip":
			delete(h, name)
		}
	}
	// One allocation serves all the values.
	values := []string{v.ip, v.place.Country, v.entry.Ray, v.scheme, visitorHeader(v.scheme)}
	h["Cf-Connecting-Ip"] = values[0:1:1]
	h["X-Real-Ip"] = values[0:1:1]
	h["Cf-Ipcountry"] = values[1:2:2]
	h[rayHeader] = values[2:3:3]
	h["X-Forwarded-Proto"] = values[3:4:4]
	h["Cf-Visitor"] = values[4:]
}

// extendForwardedFor adds the proxy that sent a request to those that it came through.
func extendForwardedFor(r *http.Request) {
	if earlier := r.Header["X-Forwarded-For"]; earlier != nil {
		sender, _, _ := net.SplitHostPort(r.RemoteAddr)
		r.Header["X-Forwarded-For"] = []string{strings.Join(earlier, ", ") + ", " + sender}
	}
}

// beginForwardedFor is for a request that leaves the cluster. A Worker sees the header only if a proxy sent it.
func beginForwardedFor(h http.Header) {
	if h["X-Forwarded-For"] == nil && h["Cf-Connecting-Ip"] != nil {
		h["X-Forwarded-For"] = h["Cf-Connecting-Ip"]
	}
}

func visitorHeader(scheme string) string {
	if scheme == "https" {
		return `{"scheme":"https"}`
	}
	return `{"scheme":"http"}`
}

// rayHeader names a request to the Worker, the origin, the visitor and the logs.
const rayHeader = "Cf-Ray"

// newRay returns 16 hex digits, a dash and the data center.
func (e *Edge) newRay() string {
	var id [8]byte
	var text [96]byte
	binary.BigEndian.PutUint64(id[:], rand.Uint64())
	ray := append(hex.AppendEncode(text[:0], id[:]), '-')
	return string(append(ray, e.Datacenter...))
}

// headWriter has the last word on a response's head, and notes its status for the logs.
type headWriter struct {
	http.ResponseWriter
	ray    []string
	status *int
	counts *responseCounts
}

func (w *headWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *headWriter) WriteHeader(status int) {
	*w.status = status
	w.counts.add(status)
	// The response may have come with a ray of another request's, from the cache or from a fetch().
	w.Header()[rayHeader] = w.ray
	w.ResponseWriter.WriteHeader(status)
}
