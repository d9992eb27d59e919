// Package relay passes HTTP requests on, to an instance or to a peer, and
// their responses back. It is the hot path: a request with no body costs one
// write and one read, on the caller's goroutine. It knows nothing of Workers.
package relay

import (
	"bufio"
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/hearth-workers/hearth/internal/httpx/h1"
)

// InternalPrefix begins the headers that nodes and instances use among
// themselves. They never pass through: only a Field can send one.
const InternalPrefix = "Hearth-"

// Request is a request on its way. It may be sent more than once.
type Request struct {
	Method string
	// Target is the path and query, as the visitor sent them.
	Target string
	Host   string
	Header http.Header
	// Body is nil if there is none.
	Body *Body
	// Upgrade asks for a WebSocket.
	Upgrade bool
	// InterimTo, if it is set, gets the server's interim responses, such as 103 Early Hints.
	// Only Do's own goroutine writes to it.
	InterimTo http.ResponseWriter
	// Once is set if the request must not run twice, whatever its method.
	Once bool
}

// Field is a header that is added for one hop.
type Field struct{ Name, Value string }

// From takes over a request that a server received. Call it once, as it removes the headers of that hop.
func From(r *http.Request) *Request {
	req := &Request{Method: r.Method, Target: r.RequestURI, Host: r.Host, Header: r.Header}
	if !strings.HasPrefix(req.Target, "/") {
		req.Target = r.URL.RequestURI()
	}
	if r.ContentLength != 0 {
		req.Body = NewBody(r.Body, r.ContentLength)
	}
	if connection := r.Header["Connection"]; connection != nil {
		req.Upgrade = req.Body == nil && httpguts.HeaderValuesContainsToken(connection, "upgrade") &&
			strings.EqualFold(r.Header.Get("Upgrade"), "websocket")
		dropListed(r.Header, connection)
	}
	return req
}

// dropListed removes the headers that Connection names as meant for one hop.
func dropListed(header http.Header, connection []string) {
	for _, line := range connection {
		for name := range strings.SplitSeq(line, ",") {
			name = strings.TrimSpace(name)
			if name != "keep-alive" && name != "close" {
				header.Del(name)
			}
		}
	}
}

// Repeatable reports whether the request may be sent again after it may have run. HTTP allows that
// for PUT and DELETE too, but apps insert rows and send mail under those methods.
func (r *Request) Repeatable() bool {
	return !r.Once && (r.Method == http.MethodGet || r.Method == http.MethodHead)
}

// Rewind prepares to send the request again, and reports whether it can be.
func (r *Request) Rewind() bool { return r.Body == nil || r.Body.rewind() }

// endToEnd reports whether a header, in its canonical form, is passed on.
func endToEnd(name string) bool {
	switch name {
	case "Connection", "Keep-Alive", "Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade", "Expect":
		return false
	}
	return !strings.HasPrefix(name, InternalPrefix)
}

func (r *Request) writeHead(w *bufio.Writer, extra []Field) error {
	_, _ = w.WriteString(r.Method)
	_ = w.WriteByte(' ')
	_, _ = w.WriteString(r.Target)
	_, _ = w.WriteString(" HTTP/1.1\r\n")
	h1.WriteField(w, "Host", r.Host)
	for name, values := range r.Header {
		if endToEnd(name) && name != "Content-Length" && name != "Host" {
			for _, value := range values {
				h1.WriteField(w, name, value)
			}
		}
	}
	for _, f := range extra {
		h1.WriteField(w, f.Name, f.Value)
	}
	switch {
	case r.Upgrade:
		_, _ = w.WriteString("Connection: Upgrade\r\nUpgrade: websocket\r\n")
	case r.Body != nil && r.Body.length < 0:
		h1.WriteField(w, "Transfer-Encoding", "chunked")
	case r.Body != nil:
		h1.WriteField(w, "Content-Length", strconv.FormatInt(r.Body.length, 10))
	case r.Header["Content-Length"] != nil:
		h1.WriteField(w, "Content-Length", "0")
	}
	_, _ = w.WriteString("\r\n")
	return w.Flush()
}
