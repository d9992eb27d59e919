package relay

import (
	"errors"
	"io"
	"sync"
)

// Kept is how much of a body is kept, so that it can be sent again. It is also
// the most that a peer gets before it accepts the request.
const Kept = 64 << 10

var errAbandoned = errors.New("the request was sent elsewhere")

// Body is a request body that can be rewound until more than Kept bytes are read.
type Body struct {
	source io.Reader
	length int64 // -1 if unknown

	// reading is held across a read of the source. The reader of an abandoned
	// attempt may still be blocked in one; what it gets is kept for the next.
	reading sync.Mutex

	mu      sync.Mutex
	kept    []byte
	spent   bool  // bytes past the kept ones may have been read
	end     error // what the source ended with
	attempt int
}

// NewBody wraps a source of the given length, or -1.
func NewBody(source io.Reader, length int64) *Body {
	return &Body{source: source, length: length}
}

// Long reports whether the body may be longer than Kept.
func (b *Body) Long() bool { return b.MayExceed(Kept) }

// MayExceed reports whether the body is longer than a size, or does not say how long it is.
func (b *Body) MayExceed(size int64) bool { return b != nil && (b.length < 0 || b.length > size) }

// Reader reads the body from its start. Rewinding cuts it off.
func (b *Body) Reader() io.Reader {
	b.mu.Lock()
	defer b.mu.Unlock()
	return &bodyReader{body: b, attempt: b.attempt}
}

func (b *Body) rewind() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.attempt++
	return !b.spent && (b.end == nil || b.end == io.EOF)
}

type bodyReader struct {
	body    *Body
	attempt int
	offset  int
}

// replay serves a read without the source, if it can.
func (r *bodyReader) replay(p []byte) (n int, served bool, err error) {
	b := r.body
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case r.attempt != b.attempt:
		return 0, true, errAbandoned
	case r.offset < len(b.kept):
		n = copy(p, b.kept[r.offset:])
		r.offset += n
		return n, true, nil
	case b.end != nil:
		return 0, true, b.end
	}
	b.spent = b.spent || r.offset >= Kept
	return 0, false, nil
}

func (r *bodyReader) Read(p []byte) (int, error) {
	if n, served, err := r.replay(p); served {
		return n, err
	}
	b := r.body
	b.reading.Lock()
	defer b.reading.Unlock()
	if n, served, err := r.replay(p); served {
		return n, err
	}
	keep := r.offset < Kept
	if keep {
		p = p[:min(len(p), Kept-r.offset)]
	}
	n, err := b.source.Read(p)
	b.mu.Lock()
	defer b.mu.Unlock()
	if keep {
		b.kept = append(b.kept, p[:n]...)
	}
	r.offset = r.offset + n
	b.end = err
	return n, err
}

var buffers = sync.Pool{New: func() any { return new(make([]byte, 32<<10)) }}
