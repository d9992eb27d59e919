// Package h1 speaks HTTP/1.1 on the hot path: a server for ordinary
// http.Handlers, and a reader of responses. Beside net/http it has no goroutine,
// context or deadline for a request that is quick, and it reads a head with one
// copy; a proxy spends most of its time on those. Fuzz tests hold it to
// accepting nothing that net/http reads differently.
package h1

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/textproto"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

var errHeadTooLarge = errors.New("the headers are too large")

// malformed says what is wrong with a message.
type malformed string

func (m malformed) Error() string { return string(m) }

// headEnd returns the length of the head that data begins with, or 0.
func headEnd(data []byte, from int) int {
	for at := from; ; {
		n := bytes.IndexByte(data[at:], '\n')
		if n < 0 {
			return 0
		}
		at += n + 1
		rest := data[at:]
		if len(rest) > 0 && rest[0] == '\n' {
			return at + 1
		}
		if len(rest) > 1 && rest[0] == '\r' && rest[1] == '\n' {
			return at + 2
		}
	}
}

// readHead reads through the empty line. slow, if not nil, is called once if that takes more than one read.
func readHead(in *bufio.Reader, limit int, slow func()) (string, error) {
	var head []byte
	for {
		if _, err := in.Peek(1); err != nil {
			if err == io.EOF && head != nil {
				err = io.ErrUnexpectedEOF
			}
			return "", err
		}
		data, _ := in.Peek(in.Buffered())
		before := len(head)
		if head != nil {
			head = append(head, data...)
			data = head
		}
		end := headEnd(data, max(before-2, 0))
		switch {
		case end > limit || end == 0 && len(data) > limit:
			return "", errHeadTooLarge
		case end > 0:
			text := string(data[:end])
			_, _ = in.Discard(end - before)
			return text, nil
		case head == nil:
			head = bytes.Clone(data)
			if slow != nil {
				slow()
			}
		}
		_, _ = in.Discard(len(data) - before)
	}
}

func cutLine(text string) (line, rest string) {
	line, rest, _ = strings.Cut(text, "\n")
	return strings.TrimSuffix(line, "\r"), rest
}

func parseFields(text string, header http.Header) error {
	values := make([]string, 0, max(strings.Count(text, "\n")-1, 0))
	for line, rest := cutLine(text); line != ""; line, rest = cutLine(rest) {
		name, value, found := strings.Cut(line, ":")
		if !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return malformed("a header is malformed")
		}
		name = textproto.CanonicalMIMEHeaderKey(name)
		value = textproto.TrimString(value)
		if earlier := header[name]; earlier != nil {
			header[name] = append(earlier, value)
		} else {
			values = append(values, value)
			header[name] = values[len(values)-1 : len(values) : len(values)]
		}
	}
	return nil
}

// Lengths of a body that has no Content-Length.
const (
	chunked  = -1
	unframed = -2
)

// framing refuses every message that two servers could split differently.
func framing(header http.Header, minor int) (int64, error) {
	lengths := header["Content-Length"]
	codings := header["Transfer-Encoding"]
	if codings != nil {
		if lengths != nil || minor == 0 || len(codings) > 1 || len(codings[0]) != len("chunked") ||
			!strings.EqualFold(codings[0], "chunked") {
			return 0, malformed("Transfer-Encoding must be chunked alone, in HTTP/1.1, with no Content-Length")
		}
		delete(header, "Transfer-Encoding")
		return chunked, nil
	}
	if lengths == nil {
		return unframed, nil
	}
	length, err := strconv.ParseUint(lengths[0], 10, 63)
	for _, other := range lengths[1:] {
		if other != lengths[0] {
			err = strconv.ErrSyntax
		}
	}
	if err != nil {
		return 0, malformed("Content-Length must be one number")
	}
	if len(lengths) > 1 {
		header["Content-Length"] = lengths[:1]
	}
	return int64(length), nil
}

func parseVersion(proto string) (minor int, ok bool) {
	if proto == "HTTP/1.1" {
		return 1, true
	}
	return 0, proto == "HTTP/1.0"
}

func wantsClose(header http.Header, minor int) bool {
	connection := header["Connection"]
	return httpguts.HeaderValuesContainsToken(connection, "close") ||
		minor == 0 && !httpguts.HeaderValuesContainsToken(connection, "keep-alive")
}

// parseRequest fills in r, whose Header and URL must be empty and not nil.
func parseRequest(head string, r *http.Request) (err error) {
	line, fields := cutLine(head)
	var ok bool
	r.Method, line, _ = strings.Cut(line, " ")
	r.RequestURI, r.Proto, _ = strings.Cut(line, " ")
	r.ProtoMajor = 1
	if r.ProtoMinor, ok = parseVersion(r.Proto); !ok || !httpguts.ValidHeaderFieldName(r.Method) ||
		strings.ContainsFunc(r.RequestURI, func(c rune) bool { return c < ' ' || c == 0x7f }) {
		return malformed("the first line must be like GET /path HTTP/1.1")
	}
	if err := parseFields(fields, r.Header); err != nil {
		return err
	}
	hosts := r.Header["Host"]
	if len(hosts) > 1 || len(hosts) < r.ProtoMinor && strings.HasPrefix(r.RequestURI, "/") {
		return malformed("a request needs one Host header")
	}
	delete(r.Header, "Host")
	if hosts != nil {
		r.Host = hosts[0]
	}
	if r.Method == http.MethodConnect {
		r.URL, err = url.ParseRequestURI("http://" + r.RequestURI)
		if err != nil || r.URL.Host != r.RequestURI || r.URL.Port() == "" {
			return malformed("CONNECT needs a host and a port")
		}
		r.Host = r.URL.Host
	} else if path, query, _ := strings.Cut(r.RequestURI, "?"); isPlainPath(path) {
		r.URL.Path = path
		r.URL.RawQuery = query
	} else {
		if r.URL, err = url.ParseRequestURI(r.RequestURI); err != nil {
			return malformed("the URL is malformed")
		}
		if r.URL.Host != "" {
			r.Host = r.URL.Host
		}
	}
	if !httpguts.ValidHostHeader(r.Host) {
		return malformed("the Host header is malformed")
	}
	r.Close = wantsClose(r.Header, r.ProtoMinor)
	if r.ContentLength, err = framing(r.Header, r.ProtoMinor); r.ContentLength == unframed {
		r.ContentLength = 0
	}
	return err
}

// Response is a response's head, and a reader of its body.
type Response struct {
	Status int
	Reason string
	Header http.Header
	// Length is the body's, or -1 if it is not known.
	Length int64
	// Close is set if the connection cannot take another request.
	Close bool
	Body
}

// maxResponseHead bounds a response's status line and headers.
const maxResponseHead = 256 << 10

func hasNoBody(status int) bool {
	return status < http.StatusOK || status == http.StatusNoContent || status == http.StatusNotModified
}

// ReadResponse reads the head of the response to a request with that method.
func ReadResponse(in *bufio.Reader, method string) (r Response, err error) {
	head, err := readHead(in, maxResponseHead, nil)
	if err != nil {
		return r, err
	}
	line, fields := cutLine(head)
	proto, line, _ := strings.Cut(line, " ")
	code, reason, _ := strings.Cut(line, " ")
	r.Reason = reason
	minor, ok := parseVersion(proto)
	if r.Status, err = strconv.Atoi(code); err != nil || !ok || len(code) != 3 || r.Status < 100 {
		return r, malformed("the response's first line is malformed")
	}
	r.Header = http.Header{}
	if err := parseFields(fields, r.Header); err != nil {
		return r, err
	}
	length, err := framing(r.Header, minor)
	if method == http.MethodHead || hasNoBody(r.Status) {
		length = 0
	}
	r.Length = max(length, -1)
	r.Close = wantsClose(r.Header, minor) || length == unframed
	r.Body = newBody(in, length)
	return r, err
}

// isPlainPath reports whether a request's target can be used as it is, without the cost of url.Parse.
func isPlainPath(target string) bool {
	return strings.HasPrefix(target, "/") && !strings.Contains(target, "%")
}
