package encoding

import (
	"bufio"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
)

// Writer is the ResponseWriter of one visitor's request. Call Finish when the response is whole,
// and Release in any case.
type Writer struct {
	http.ResponseWriter
	compressor *Compressor
	request    *http.Request
	accepted   Accepted

	begun  bool
	status int
	plan   plan
	// body takes what is written. It is nil while that passes untouched.
	body io.Writer
	// A body goes through those of these that are set, in this order.
	decoder *decoder
	encoder encoder
	encoded *bufio.Writer
	// hasWindow is set if the decoder counts toward maxWindows.
	hasWindow bool
	// gathered takes their place for a body that is compressed whole. The head then waits for it too.
	gathered *gathered
}

// Wrap returns a writer for the response to a request.
func (c *Compressor) Wrap(w http.ResponseWriter, r *http.Request, accepted Accepted) Writer {
	return Writer{ResponseWriter: w, compressor: c, request: r, accepted: accepted}
}

// Unwrap leads to the connection, unless the body is being changed and must not go around this writer.
func (w *Writer) Unwrap() http.ResponseWriter {
	if w.body != nil {
		return nil
	}
	return w.ResponseWriter
}

// WriteHeader decides what happens to the body.
func (w *Writer) WriteHeader(status int) {
	if w.begun {
		return
	}
	w.begun = status >= http.StatusOK
	w.status = status
	h := w.Header()
	w.plan = planFor(w.accepted, status, h)
	if w.plan.varies {
		addVary(h)
	}
	switch {
	case status == http.StatusNotModified:
		// The visitor's cache finds what to refresh by the tag that it was given.
		if h["Etag"] != nil && strings.Contains(w.request.Header.Get("If-None-Match"), "W/"+first(h["Etag"])) {
			weakenETag(h)
			addVary(h)
		}
	case w.plan.from == w.plan.to:
	case w.request.Method == http.MethodHead:
		describeAs(h, w.plan.to)
		w.body = io.Discard
	case w.beginGathering():
		return
	default:
		w.beginStream()
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *Writer) beginGathering() bool {
	length := w.plan.length
	isWhole := w.plan.from == Identity && length > 0 && length <= maxWhole && isRepeated(w.Header())
	if !isWhole || !w.compressor.gathering.TryAcquire(length) {
		return false
	}
	w.gathered = &gathered{data: make([]byte, 0, length), reserved: length}
	w.body = w.gathered
	return true
}

// encodedBuffers keep an encoder's many small writes from becoming a chunk each.
var encodedBuffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 16<<10) }}

func (w *Writer) beginStream() {
	if w.plan.to != Identity && !w.compressor.streams.TryAcquire(1) {
		w.compressor.skipped.Inc()
		w.plan.to = Identity
	}
	if w.plan.from == w.plan.to {
		return
	}
	describeAs(w.Header(), w.plan.to)
	w.body = w.ResponseWriter
	if w.plan.to != Identity {
		w.compressor.compressed.Inc()
		w.encoded = encodedBuffers.Get().(*bufio.Writer)
		w.encoded.Reset(w.body)
		w.encoder = takeEncoder(w.plan.to, w.encoded)
		w.body = w.encoder
	}
	if w.plan.from > Gzip {
		// There is no other way to answer, so it waits. If the visitor leaves meanwhile, the first write fails.
		w.hasWindow = w.compressor.windows.Acquire(w.request.Context(), 1) == nil
	}
	if w.plan.from != Identity {
		w.compressor.decoded.Inc()
		w.decoder = newDecoder(w.plan.from, w.body)
		w.body = w.decoder
	}
}

func (w *Writer) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	if w.body == nil {
		return w.ResponseWriter.Write(p)
	}
	return w.body.Write(p)
}

// FlushError sends all that has been written, in a form that the visitor can decode at once.
func (w *Writer) FlushError() error {
	w.WriteHeader(http.StatusOK)
	if w.gathered != nil {
		return nil
	}
	if w.encoder != nil {
		if err := w.encoder.Flush(); err != nil {
			return err
		}
		if err := w.encoded.Flush(); err != nil {
			return err
		}
	}
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// Finish ends the body. After an error the visitor must be cut off, or they would take it for whole.
func (w *Writer) Finish() error {
	if w.gathered != nil {
		return w.sendGathered()
	}
	if w.decoder != nil {
		if err := w.decoder.Close(); err != nil {
			return err
		}
	}
	if w.encoder == nil {
		return nil
	}
	if err := w.encoder.Close(); err != nil {
		return err
	}
	return w.encoded.Flush()
}

func (w *Writer) sendGathered() error {
	if int64(len(w.gathered.data)) != w.plan.length {
		return io.ErrUnexpectedEOF
	}
	body := w.compressor.compressOnce(w.request.Host, w.plan.to, w.gathered.data)
	// A slow visitor holds only the compressed body, and that counts until Release.
	w.gathered.data = nil
	freed := max(w.gathered.reserved-int64(len(body)), 0)
	w.gathered.reserved -= freed
	w.compressor.gathering.Release(freed)
	describeAs(w.Header(), w.plan.to)
	w.Header()["Content-Length"] = []string{strconv.Itoa(len(body))}
	w.ResponseWriter.WriteHeader(w.status)
	_, err := w.ResponseWriter.Write(body)
	return err
}

// Release gives back what the response held.
func (w *Writer) Release() {
	if w.gathered != nil {
		w.compressor.gathering.Release(w.gathered.reserved)
		w.gathered.data = nil
		w.gathered = nil
	}
	if w.decoder != nil {
		_ = w.decoder.Close()
	}
	if w.hasWindow {
		w.compressor.windows.Release(1)
		w.hasWindow = false
	}
	if w.encoder != nil {
		returnEncoder(w.plan.to, w.encoder)
		w.encoded.Reset(nil)
		encodedBuffers.Put(w.encoded)
		w.compressor.streams.Release(1)
		w.encoder = nil
	}
}

// gathered is a body of a known length, in memory.
type gathered struct {
	data []byte
	// reserved is its part of maxGathering.
	reserved int64
}

func (g *gathered) Write(p []byte) (int, error) {
	if len(p) > cap(g.data)-len(g.data) {
		return 0, http.ErrContentLength
	}
	g.data = append(g.data, p...)
	return len(p), nil
}
