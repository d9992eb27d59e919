// Package textfile reads text as people really save it.
package textfile

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// NewReader returns UTF-8 with no byte order mark, from UTF-8 or UTF-16, gzipped or not.
func NewReader(r io.Reader) (io.Reader, error) {
	in := bufio.NewReader(r)
	start, _ := in.Peek(2)
	var decoder transform.Transformer = transform.Nop
	switch {
	case bytes.Equal(start, []byte{0x1f, 0x8b}):
		zip, err := gzip.NewReader(in)
		if err != nil {
			return nil, err
		}
		return transform.NewReader(zip, unicode.BOMOverride(decoder)), nil
	case len(start) == 2 && start[0] != 0 && start[1] == 0:
		decoder = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewDecoder()
	}
	return transform.NewReader(in, unicode.BOMOverride(decoder)), nil
}
