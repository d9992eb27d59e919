package s3api

import (
	"bufio"
	"cmp"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"hash"
	"hash/crc32"
	"hash/crc64"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/hearth-workers/hearth/internal/state/values"
)

// maxDocument bounds a body in XML.
const maxDocument = 4 << 20

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	nvme       = crc64.MakeTable(0x9a6c9329ac4bc9b5)
)

// checksums has the hash for each header, or trailer, that gives one in base64.
var checksums = map[string]func() hash.Hash{
	"Content-Md5":              md5.New,
	"X-Amz-Checksum-Crc32":     func() hash.Hash { return crc32.NewIEEE() },
	"X-Amz-Checksum-Crc32c":    func() hash.Hash { return crc32.New(castagnoli) },
	"X-Amz-Checksum-Crc64nvme": func() hash.Hash { return crc64.New(nvme) },
	"X-Amz-Checksum-Sha1":      sha1.New,
	"X-Amz-Checksum-Sha256":    sha256.New,
}

var errIncomplete = refuse(http.StatusBadRequest, "IncompleteBody", "The body is not as long as it was said to be, or came too slowly.")

// body is a request's. It implements values.CheckedBody.
type body struct {
	source io.Reader
	size   int64
	// header has the checksums that were given, and gets the trailers.
	header http.Header
	sums   map[string]hash.Hash
	// signed is nil unless the signature covers the body's hash, which is then wanted.
	signed hash.Hash
	wanted string
}

func (c *call) openBody() (*body, error) {
	b := &body{source: c.Body, size: c.ContentLength, header: c.Header.Clone(), sums: map[string]hash.Hash{}}
	switch payload := c.signature.payload; {
	case strings.HasPrefix(payload, "STREAMING-"):
		size, err := strconv.ParseUint(c.Header.Get("X-Amz-Decoded-Content-Length"), 10, 63)
		b.size = int64(size)
		if err != nil {
			b.size = -1
		}
		chunks := &chunkedBody{in: bufio.NewReader(c.Body), trailers: b.header}
		if !strings.HasPrefix(payload, "STREAMING-UNSIGNED-") {
			chunks.signature = c.signature
			chunks.previous = c.signature.given
		}
		b.source = chunks
	case payload != unsignedPayload:
		b.signed = sha256.New()
		b.wanted = payload
	}
	for name, newHash := range checksums {
		if c.Header[name] != nil || strings.EqualFold(c.Header.Get("X-Amz-Trailer"), name) {
			b.sums[name] = newHash()
		}
	}
	if b.size < 0 {
		return nil, refuse(http.StatusLengthRequired, "MissingContentLength", "The body needs a Content-Length.")
	}
	return b, nil
}

func (b *body) Read(p []byte) (int, error) {
	n, err := b.source.Read(p)
	b.size -= int64(n)
	for _, sum := range b.sums {
		sum.Write(p[:n])
	}
	if b.signed != nil {
		b.signed.Write(p[:n])
	}
	if _, explained := errors.AsType[*values.Failure](err); err != nil && !explained && (err != io.EOF || b.size != 0) {
		err = errIncomplete
	}
	return n, err
}

// Check reads on to the end, where the trailers are.
func (b *body) Check() error {
	if more, err := io.CopyN(io.Discard, b, 1); more > 0 || err != io.EOF {
		return cmp.Or(err, errIncomplete)
	}
	if b.signed != nil && hex.EncodeToString(b.signed.Sum(nil)) != b.wanted {
		return refuse(http.StatusBadRequest, "XAmzContentSHA256Mismatch", "The body is not the one that was signed.")
	}
	for name, sum := range b.sums {
		if base64.StdEncoding.EncodeToString(sum.Sum(nil)) != b.header.Get(name) {
			return refuse(http.StatusBadRequest, "BadDigest", "The body does not match its %s.", name)
		}
	}
	return nil
}

// readDocument returns a small body, which has been checked.
func (c *call) readDocument() ([]byte, error) {
	b, err := c.openBody()
	if err != nil {
		return nil, err
	}
	if b.size > maxDocument {
		return nil, refuse(http.StatusBadRequest, "MaxMessageLengthExceeded", "The body is over %d MiB.", maxDocument>>20)
	}
	text, err := io.ReadAll(io.LimitReader(b, b.size))
	if err != nil {
		return nil, err
	}
	return text, b.Check()
}

// chunkedBody undoes the coding aws-chunked. A chunk is <size in hex>[;chunk-signature=…], a line
// break, its bytes and a line break. The last has the size 0, and then come the trailers.
type chunkedBody struct {
	in       *bufio.Reader
	trailers http.Header
	// signature is nil if the chunks have none. Each one's covers the previous.
	signature *signature
	previous  string

	// left, given and sum are those of the chunk that is being read.
	left  uint64
	given string
	sum   hash.Hash
	ended bool
}

const maxTrailers = 8

func (c *chunkedBody) line() (string, error) {
	line, err := c.in.ReadSlice('\n')
	if err != nil {
		return "", errIncomplete
	}
	return strings.TrimRight(string(line), "\r\n"), nil
}

func (c *chunkedBody) Read(p []byte) (int, error) {
	if c.left == 0 && !c.ended {
		if err := c.nextChunk(); err != nil {
			return 0, err
		}
	}
	if c.ended {
		return 0, io.EOF
	}
	n, err := c.in.Read(p[:min(uint64(len(p)), c.left)])
	c.left -= uint64(n)
	if c.signature != nil {
		c.sum.Write(p[:n])
	}
	if err != nil {
		err = errIncomplete
	}
	return n, err
}

func (c *chunkedBody) nextChunk() error {
	if c.sum != nil {
		if rest, err := c.line(); err != nil || rest != "" {
			return errIncomplete
		}
		if err := c.checkChunk(); err != nil {
			return err
		}
	}
	head, err := c.line()
	if err != nil {
		return err
	}
	var size string
	size, c.given, _ = strings.Cut(head, ";chunk-signature=")
	c.sum = sha256.New()
	if c.left, err = strconv.ParseUint(size, 16, 63); err != nil {
		return errIncomplete
	}
	if c.left > 0 {
		return nil
	}
	if err := c.checkChunk(); err != nil {
		return err
	}
	c.ended = true
	c.readTrailers()
	return nil
}

func (c *chunkedBody) checkChunk() error {
	if c.signature == nil {
		return nil
	}
	if !c.signature.matches(c.given, algorithm+"-PAYLOAD", c.previous, hashText(""), hex.EncodeToString(c.sum.Sum(nil))) {
		return errMismatch
	}
	c.previous = c.given
	return nil
}

// readTrailers passes over their signature, as a false checksum could only get the body refused. So does a missing one.
func (c *chunkedBody) readTrailers() {
	for range maxTrailers {
		line, _ := c.line()
		if name, value, found := strings.Cut(line, ":"); found {
			c.trailers.Set(name, strings.TrimSpace(value))
		}
	}
}
