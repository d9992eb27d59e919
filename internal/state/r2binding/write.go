package r2binding

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/state/r2"
	"github.com/hearth-workers/hearth/internal/state/values"
)

// checksum is one that a put gave, in hex, and the hash of what has been read so far.
type checksum struct {
	name, given string
	hash.Hash
}

// body is the bytes after a request's JSON. It implements values.CheckedBody.
type body struct {
	source    io.Reader
	checksums []checksum
}

func (c *call) openBody() *body {
	all := []checksum{
		{"md5", hex.EncodeToString(c.MD5), md5.New()},
		{"sha1", c.SHA1, sha1.New()},
		{"sha256", c.SHA256, sha256.New()},
		{"sha384", c.SHA384, sha512.New384()},
		{"sha512", c.SHA512, sha512.New()},
	}
	return &body{source: c.r.Body, checksums: slices.DeleteFunc(all, func(sum checksum) bool { return sum.given == "" })}
}

func (b *body) Read(p []byte) (int, error) {
	n, err := b.source.Read(p)
	for _, sum := range b.checksums {
		sum.Write(p[:n])
	}
	if err != nil && err != io.EOF {
		err = values.ErrIncomplete
	}
	return n, err
}

func (b *body) Check() error {
	for _, sum := range b.checksums {
		if actual := hex.EncodeToString(sum.Sum(nil)); !strings.EqualFold(actual, sum.given) {
			return values.Refusal(http.StatusBadRequest, "BadDigest",
				"The value has the %s checksum %s, which does not match the one given, %.128s.", sum.name, actual, sum.given)
		}
	}
	return nil
}

func (c *call) put() error {
	value := c.openBody()
	metadata := c.metadata()
	metadata.Checksums = map[string]string{}
	for _, sum := range value.checksums {
		metadata.Checksums[sum.name] = strings.ToLower(sum.given)
	}
	record, err := c.objects.Put(c.r.Context(), c.Object, values.Content{Body: value, Size: c.size}, metadata, c.OnlyIf.condition())
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, describeRecord(c.Object, record, nil), 0)
}

func (c *call) beginUpload() error {
	id, err := c.objects.BeginUpload(c.r.Context(), c.Object, c.metadata(), layout.Condition{})
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, map[string]string{"uploadId": id}, 0)
}

func (c *call) putPart() error {
	upload, err := c.objects.FindUpload(c.r.Context(), c.Object, c.UploadID)
	if err != nil {
		return err
	}
	etag, err := upload.PutPart(c.r.Context(), c.PartNumber, values.Content{Body: c.openBody(), Size: c.size})
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, map[string]string{"etag": strings.Trim(etag, `"`)}, 0)
}

func (c *call) complete() error {
	upload, err := c.objects.FindUpload(c.r.Context(), c.Object, c.UploadID)
	if err != nil {
		return err
	}
	var chosen []r2.Chosen
	for _, part := range c.Parts {
		chosen = append(chosen, r2.Chosen{PartNumber: part.Part, ETag: part.ETag})
	}
	// Unlike S3, the binding takes the parts in any order.
	slices.SortFunc(chosen, func(a, b r2.Chosen) int { return a.PartNumber - b.PartNumber })
	record, err := upload.Complete(c.r.Context(), chosen, layout.Condition{})
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, describeRecord(c.Object, record, nil), 0)
}

// abort succeeds for an upload that is over already, so that it can be called again.
func (c *call) abort() error {
	upload, err := c.objects.FindUpload(c.r.Context(), c.Object, c.UploadID)
	if err == nil {
		err = upload.Abort(c.r.Context())
	}
	if errors.Is(err, r2.ErrNoUpload) {
		return nil
	}
	return err
}
