package h1

import (
	"bufio"
	"cmp"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"
)

// writer is the http.ResponseWriter of a connection's current request.
type writer struct {
	conn   *conn
	out    *bufio.Writer
	header http.Header
	// direct is below out, or nil if the connection has TLS.
	direct *socket
	exchange
}

type exchange struct {
	method   string
	reason   string
	minor    int
	close    bool
	hijacked bool
	begun    bool
	silent   bool  // the response has no body
	left     int64 // of the body, or chunked, or unframed
}

func (w *writer) begin(r *http.Request) {
	clear(w.header)
	w.exchange = exchange{method: r.Method, minor: r.ProtoMinor, close: r.Close}
}

func (w *writer) Header() http.Header { return w.header }

// unwrap returns this package's writer from below any that wrap it, or nil if there is none.
// A wrapper that changes the body must have no Unwrap method, or return nil from it.
func unwrap(w http.ResponseWriter) *writer {
	for {
		switch layer := w.(type) {
		case *writer:
			return layer
		case interface{ Unwrap() http.ResponseWriter }:
			w = layer.Unwrap()
		default:
			return nil
		}
	}
}

// SetReason gives the response a reason phrase of its own, where w and the phrase allow that.
func SetReason(w http.ResponseWriter, reason string) {
	if own := unwrap(w); own != nil && httpguts.ValidHeaderFieldValue(reason) {
		own.reason = reason
	}
}

// WriteField writes a header, unless its value has a line break.
func WriteField(out *bufio.Writer, name, value string) {
	if strings.IndexByte(value, '\n') < 0 && strings.IndexByte(value, '\r') < 0 {
		line := append(append(out.AvailableBuffer(), name...), ": "...)
		_, _ = out.Write(append(append(line, value...), "\r\n"...))
	}
}

func (w *writer) WriteHeader(status int) {
	// HTTP/1.0 has no interim responses.
	if w.begun || status < http.StatusOK && w.minor == 0 {
		return
	}
	line := strconv.AppendInt(append(w.out.AvailableBuffer(), "HTTP/1.1 "...), int64(status), 10)
	_, _ = w.out.Write(append(append(append(line, ' '), cmp.Or(w.reason, http.StatusText(status))...), "\r\n"...))
	if status < http.StatusOK {
		_ = w.header.Write(w.out)
		_, _ = w.out.WriteString("\r\n")
		_ = w.out.Flush()
		return
	}
	w.begun = true
	w.silent = w.method == http.MethodHead || hasNoBody(status)
	w.left = unframed
	dated := false
	for name, values := range w.header {
		switch name {
		case "Connection":
			w.close = w.close || httpguts.HeaderValuesContainsToken(values, "close")
			continue
		case "Transfer-Encoding":
			continue
		case "Content-Length":
			if len(values) != 1 || status == http.StatusNoContent {
				continue
			}
			length, err := strconv.ParseUint(values[0], 10, 63)
			if err != nil {
				continue
			}
			w.left = int64(length)
		case "Date":
			dated = true
		}
		for _, value := range values {
			WriteField(w.out, name, value)
		}
	}
	if !dated {
		WriteField(w.out, "Date", date())
	}
	if w.left == unframed && !w.silent && w.minor > 0 {
		w.left = chunked
		WriteField(w.out, "Transfer-Encoding", "chunked")
	}
	w.close = w.close || w.left == unframed && !w.silent || w.conn.server.stopping.Load()
	if w.close {
		WriteField(w.out, "Connection", "close")
	} else if w.minor == 0 {
		WriteField(w.out, "Connection", "keep-alive")
	}
	_, _ = w.out.WriteString("\r\n")
}

// WriteChunk writes part of a chunked body. An empty part would end it, and is left out.
func WriteChunk(out *bufio.Writer, p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	_, _ = out.Write(append(strconv.AppendInt(out.AvailableBuffer(), int64(len(p)), 16), "\r\n"...))
	_, _ = out.Write(p)
	_, err := out.WriteString("\r\n")
	return len(p), err
}

// LastChunk ends a chunked body.
const LastChunk = "0\r\n\r\n"

func (w *writer) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	switch {
	case w.silent:
		return len(p), nil
	case w.left == chunked:
		return WriteChunk(w.out, p)
	case w.left == unframed:
	case int64(len(p)) > w.left:
		return 0, http.ErrContentLength
	default:
		w.left -= int64(len(p))
	}
	// The buffer passes on at once what is larger than itself.
	if w.direct != nil && len(p) > w.out.Size() {
		if err := w.direct.flushAhead(w.out); err != nil {
			return 0, err
		}
	}
	return w.out.Write(p)
}

// SendFile writes the start of a file as the whole body, whose length the head
// gave. It reports false, and has done nothing, if w cannot take a file as it is.
func SendFile(w http.ResponseWriter, f *os.File) (sent bool, err error) {
	own := unwrap(w)
	if own == nil || own.direct == nil || !own.begun || own.silent || own.left <= 0 {
		return false, nil
	}
	// On a Unix socket sendfile pays no heed to a small buffer, which is what keeps workerd from reading far ahead.
	if _, isUnix := own.conn.nc.LocalAddr().(*net.UnixAddr); isUnix {
		return false, nil
	}
	if err = own.direct.flushAhead(own.out); err == nil {
		err = own.direct.sendFile(f, own.left, own.conn.stall.arm)
	}
	if err == nil {
		own.left = 0
	}
	return true, err
}

func (w *writer) FlushError() error {
	w.WriteHeader(http.StatusOK)
	return w.out.Flush()
}

func (w *writer) SetReadDeadline(at time.Time) error { return w.conn.nc.SetReadDeadline(at) }

// Hijack lends the connection, which is closed when the handler returns.
func (w *writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.hijacked = true
	w.conn.stopWatching()
	w.conn.stall.limit = 0 // The handler sets the deadlines from here on.
	return w.conn.nc, bufio.NewReadWriter(w.conn.in, w.out), w.conn.nc.SetDeadline(time.Time{})
}

// finish reports whether the response is whole and the connection stays open.
func (w *writer) finish() bool {
	if !w.begun && w.header["Content-Length"] == nil {
		w.header["Content-Length"] = []string{"0"}
	}
	w.WriteHeader(http.StatusOK)
	if w.left == chunked {
		_, _ = w.out.WriteString(LastChunk)
	}
	return w.out.Flush() == nil && !w.close && (w.silent || w.left <= 0)
}

type dateText struct {
	second int64
	text   string
}

var lastDate atomic.Pointer[dateText]

func date() string {
	at := time.Now()
	last := lastDate.Load()
	if last == nil || last.second != at.Unix() {
		last = &dateText{at.Unix(), at.UTC().Format(http.TimeFormat)}
		lastDate.Store(last)
	}
	return last.text
}
