package h1

import (
	"bufio"
	"io"
	"net/http/httputil"
)

const maxTrailers = 16 << 10

// Body reads one message's body. With a known length, io.EOF comes with the last bytes.
type Body struct {
	in     *bufio.Reader
	chunks io.Reader
	left   int64 // or chunked, or unframed
	end    error
}

func newBody(in *bufio.Reader, length int64) Body {
	b := Body{in: in, left: length}
	switch length {
	case 0:
		b.end = io.EOF
	case chunked:
		b.chunks = httputil.NewChunkedReader(in)
	}
	return b
}

// Ended reports whether the whole body has been read.
func (b *Body) Ended() bool { return b.end == io.EOF }

func (b *Body) Read(p []byte) (n int, _ error) {
	switch {
	case b.end != nil:
	case b.left == unframed:
		n, b.end = b.in.Read(p)
	case b.left == chunked:
		n, b.end = b.chunks.Read(p)
		if b.end == io.EOF {
			b.end = b.skipTrailers()
		}
	default:
		n, b.end = b.in.Read(p[:min(int64(len(p)), b.left)])
		b.left -= int64(n)
		if b.left == 0 {
			b.end = io.EOF
		} else if b.end == io.EOF {
			b.end = io.ErrUnexpectedEOF
		}
	}
	return n, b.end
}

// skipTrailers drops them, as workerd has no use for them.
func (b *Body) skipTrailers() error {
	for total := 0; total < maxTrailers; {
		line, err := b.in.ReadSlice('\n')
		switch {
		case err == io.EOF:
			return io.ErrUnexpectedEOF
		case err != nil:
			return err
		case string(line) == "\r\n":
			return io.EOF
		case len(line) < 3 || line[len(line)-2] != '\r' || line[0] == ' ' || line[0] == '\t' ||
			parseFields(string(line), map[string][]string{}) != nil:
			return malformed("a trailer is malformed")
		}
		total += len(line)
	}
	return errHeadTooLarge
}
