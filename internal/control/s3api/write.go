package s3api

import (
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/state/layout"
	"github.com/hearth-workers/hearth/internal/state/s3gateway"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	copySourceHeader = "X-Amz-Copy-Source"
	maxDeletes       = 1000
	deletesAtOnce    = 16
)

// condition is what the object must be for a write to happen.
func (c *call) condition() (store.Condition, error) {
	match := c.Header.Get("If-Match")
	switch noneMatch := c.Header.Get("If-None-Match"); {
	case noneMatch == "*" && match == "":
		return store.Nothing, nil
	case noneMatch != "" || match == "*" || strings.Contains(match, ","):
		return "", refuse(http.StatusNotImplemented, "NotImplemented", "A write takes If-None-Match: *, or If-Match with one ETag.")
	case match != "":
		return store.Condition(`"` + strings.Trim(match, `"`) + `"`), nil
	}
	return store.Anything, nil
}

func (c *call) put(value s3gateway.Value, metadata envelope) (*layout.Record, error) {
	only, err := c.condition()
	if err != nil {
		return nil, err
	}
	metadata.Uploaded = time.Now().UnixMilli()
	value.Headers = metadata.stored()
	return c.objects.Put(c.Context(), c.key, value, only)
}

func putObject(c *call) error {
	metadata, err := envelopeFrom(c.Header)
	if err != nil {
		return err
	}
	body, err := c.openBody()
	if err != nil {
		return err
	}
	record, err := c.put(s3gateway.Value{Body: body, Size: body.size}, metadata)
	if err == nil {
		c.w.Header().Set("ETag", record.ETag)
		c.w.WriteHeader(http.StatusOK)
	}
	return err
}

// source is the object that a copy is made of, or a range of it.
type source struct {
	s3gateway.Value
	record *layout.Record
	close  func()
}

func (s *Server) openSource(c *call) (source, error) {
	escaped, version, _ := strings.Cut(c.Header.Get(copySourceHeader), "?")
	path, err := url.PathUnescape(escaped)
	name, key, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	if err != nil || key == "" || version != "" || checkKey(key) != nil {
		return source{}, refuse(http.StatusBadRequest, "InvalidArgument", "The source must be <bucket>/<key>, escaped as in a URL.")
	}
	bucket := c.snapshot.Named(c.account, catalog.KindR2, "", name)
	if bucket == nil {
		return source{}, errNoBucket
	}
	objects := s.Gateway.R2(bucket)
	record, err := c.head(objects, key)
	if err != nil {
		return source{}, err
	}
	if notModified, err := checkConditions(c.Header, copySourceHeader+"-", record); notModified || err != nil {
		return source{}, errPrecondition
	}
	asked := ""
	if c.query.Has("uploadId") {
		asked = c.Header.Get(copySourceHeader + "-Range")
	}
	from, to, partial := s3gateway.ParseRange(asked, record.Size)
	if asked != "" && (!partial || from >= to) {
		return source{}, refuse(http.StatusBadRequest, "InvalidArgument", "The range is not within the source's %d bytes.", record.Size)
	}
	// Each object has chunks of its own, which go when it does. So the bytes are stored again.
	reader, writer := io.Pipe()
	ctx := c.Context()
	go func() {
		if err := objects.Send(ctx, writer, record, from, to); err != nil {
			writer.CloseWithError(fmt.Errorf("reading the source: %w", err))
		}
	}()
	return source{Value: s3gateway.Value{Body: reader, Size: to - from}, record: record, close: func() { _ = reader.Close() }}, nil
}

type copyResult struct{ ETag, LastModified string }

func (s *Server) copyObject(c *call) error {
	metadata, err := envelopeFrom(c.Header)
	if err != nil {
		return err
	}
	from, err := s.openSource(c)
	if err != nil {
		return err
	}
	defer from.close()
	if c.Header.Get("X-Amz-Metadata-Directive") != "REPLACE" {
		metadata = envelopeOf(from.record)
	}
	record, err := c.put(from.Value, metadata)
	if err != nil {
		return err
	}
	return c.reply("CopyObjectResult", copyResult{record.ETag, timestamp(record.Modified)})
}

func deleteObjects(c *call) error {
	text, err := c.readDocument()
	if err != nil {
		return err
	}
	var asked struct {
		Quiet  bool
		Object []struct{ Key string }
	}
	if xml.Unmarshal(text, &asked) != nil || len(asked.Object) == 0 || len(asked.Object) > maxDeletes {
		return refuse(http.StatusBadRequest, "MalformedXML", "The body must name from 1 to %d objects.", maxDeletes)
	}
	failures := make([]error, len(asked.Object))
	var deletes errgroup.Group
	deletes.SetLimit(deletesAtOnce)
	for i, object := range asked.Object {
		if failures[i] = checkKey(object.Key); failures[i] == nil {
			deletes.Go(func() error { return c.objects.Delete(c.Context(), object.Key) })
		}
	}
	if err := deletes.Wait(); err != nil {
		return err
	}
	type outcome struct {
		Key           string
		Code, Message string `xml:",omitempty"`
	}
	var result struct{ Deleted, Error []outcome }
	for i, object := range asked.Object {
		if failure, failed := errors.AsType[*s3gateway.Failure](failures[i]); failed {
			result.Error = append(result.Error, outcome{object.Key, failure.Code, failure.Message})
		} else if !asked.Quiet {
			result.Deleted = append(result.Deleted, outcome{Key: object.Key})
		}
	}
	return c.reply("DeleteResult", result)
}
