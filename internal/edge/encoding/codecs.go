package encoding

import (
	"errors"
	"io"
	"iter"
	"sync"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

const (
	// GzipLevel and brotliLevel are where a higher level costs much more time for a few percent.
	GzipLevel   = 5
	brotliLevel = 4
	// windowBits keeps an encoder at a few megabytes.
	windowBits = 18
	// maxZstdWindow is what RFC 9659 allows in HTTP.
	maxZstdWindow = 8 << 20
)

type encoder interface {
	io.WriteCloser
	Flush() error
	Reset(io.Writer)
}

// encoders are costly to make. The constructors fail only for options that are out of range.
var encoders = [codingCount]sync.Pool{
	Gzip: {New: func() any {
		w, _ := gzip.NewWriterLevel(nil, GzipLevel)
		return w
	}},
	Brotli: {New: func() any {
		return brotli.NewWriterOptions(nil, brotli.WriterOptions{Quality: brotliLevel, LGWin: windowBits})
	}},
	Zstd: {New: func() any {
		w, _ := zstd.NewWriter(nil,
			zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<windowBits), zstd.WithLowerEncoderMem(true))
		return w
	}},
}

func takeEncoder(coding Coding, out io.Writer) encoder {
	e := encoders[coding].Get().(encoder)
	e.Reset(out)
	return e
}

func returnEncoder(coding Coding, e encoder) { encoders[coding].Put(e) }

// decode copies a whole body to out, as plain bytes.
func decode(coding Coding, in io.Reader, out io.Writer) error {
	var plain io.Reader
	switch coding {
	case Gzip:
		r, err := gzip.NewReader(in)
		if err != nil {
			return err
		}
		plain = r
	case Zstd:
		r, err := zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return err
		}
		defer r.Close()
		plain = r
	default:
		plain = brotli.NewReader(in)
	}
	_, err := io.Copy(out, plain)
	return err
}

// decoder is a Writer that decodes. The libraries only read, so decode runs as a coroutine, which
// gives control back whenever it has used up what was written.
type decoder struct {
	resume func() (struct{}, bool)
	stop   func()
	// pause is called by the coroutine, and reports false once no more input will come.
	pause func(struct{}) bool
	input []byte
	err   error

	out io.Writer
	// taken and given count the bytes before and after decoding.
	taken, given int64
}

// A body may grow by what gzip can reach, and by an allowance. Any more is made to cost the node its CPU.
const (
	maxExpansion       = 1100
	expansionAllowance = 64 << 20
)

var errExpansion = errors.New("the body grows too much as it is decoded")

// writerFunc is a function as an io.Writer.
type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func (d *decoder) give(plain []byte) (int, error) {
	d.given += int64(len(plain))
	if d.given > expansionAllowance+maxExpansion*d.taken {
		return 0, errExpansion
	}
	return d.out.Write(plain)
}

func newDecoder(coding Coding, out io.Writer) *decoder {
	d := &decoder{out: out}
	d.resume, d.stop = iter.Pull(func(pause func(struct{}) bool) {
		d.pause = pause
		d.err = decode(coding, d, writerFunc(d.give))
	})
	return d
}

func (d *decoder) Read(p []byte) (int, error) {
	for len(d.input) == 0 {
		if !d.pause(struct{}{}) {
			return 0, io.EOF
		}
	}
	n := copy(p, d.input)
	d.input = d.input[n:]
	return n, nil
}

func (d *decoder) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	d.taken += int64(len(p))
	d.input = p
	d.resume()
	d.input = nil
	return len(p), d.err
}

// Close fails if the body was not whole. One of no bytes is.
func (d *decoder) Close() error {
	d.stop()
	return d.err
}
