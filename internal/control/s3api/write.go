package s3api

import (
	"encoding/xml"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/state/r2"
	"github.com/hearth-workers/hearth/internal/state/s3front"
	"github.com/hearth-workers/hearth/internal/state/values"
)

const (
	copySourceHeader = "X-Amz-Copy-Source"
	deletesAtOnce    = 16
)

func (c *call) put(content values.Content, metadata layout.Metadata) (*layout.Record, error) {
	only, err := c.condition()
	if err != nil {
		return nil, err
	}
	return c.objects.Put(c.Context(), c.key, content, metadata, only)
}

func putObject(c *call) error {
	body, err := c.openBody()
	if err != nil {
		return err
	}
	record, err := c.put(values.Content{Body: body, Size: body.size}, withMetadataOf(c.Header, layout.Metadata{}))
	if err == nil {
		c.w.Header().Set("ETag", record.ETag)
		c.w.WriteHeader(http.StatusOK)
	}
	return err
}

// source is the object that a copy is made of, or a range of it.
type source struct {
	values.Content
	record *layout.Record
	close  func()
}

func (s *Server) openSource(c *call) (source, error) {
	escaped, version, _ := strings.Cut(c.Header.Get(copySourceHeader), "?")
	path, err := url.PathUnescape(escaped)
	name, key, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	if err != nil || key == "" || version != "" || r2.CheckKey(key) != nil {
		return source{}, refuse(http.StatusBadRequest, "InvalidArgument", "The source must be <bucket>/<key>, escaped as in a URL.")
	}
	bucket := c.snapshot.Named(c.account, catalog.KindR2, "", name)
	if bucket == nil {
		return source{}, errNoBucket
	}
	objects := s.Buckets.Of(bucket)
	only, err := s3front.Condition(c.Header, sourcePrefix)
	if err != nil {
		return source{}, err
	}
	record, err := objects.Head(c.Context(), key)
	if err != nil {
		return source{}, err
	}
	if !only.Holds(record) {
		return source{}, values.ErrPrecondition
	}
	asked := c.Header.Get(sourcePrefix + "Range")
	if asked != "" && !c.query.Has("uploadId") {
		return source{}, notImplemented("Only the copy of a part takes x-amz-copy-source-range.")
	}
	from, to, partial := s3front.ParseRange(asked, record.Size)
	if asked != "" && (!partial || from >= to) {
		return source{}, refuse(http.StatusBadRequest, "InvalidArgument", "The range is not within the source's %d bytes.", record.Size)
	}
	// Each object has chunks of its own, which go when it does. So the bytes are stored again.
	reader := objects.Open(c.Context(), record, from, to)
	return source{Content: values.Content{Body: reader, Size: to - from}, record: record, close: func() { _ = reader.Close() }}, nil
}

type copyResult struct{ ETag, LastModified string }

func (s *Server) copyObject(c *call) error {
	from, err := s.openSource(c)
	if err != nil {
		return err
	}
	defer from.close()
	metadata := from.record.Metadata()
	switch strings.ToUpper(c.Header.Get("X-Amz-Metadata-Directive")) {
	case "REPLACE":
		metadata = withMetadataOf(c.Header, layout.Metadata{})
	case "MERGE":
		metadata = withMetadataOf(c.Header, metadata)
	default:
		metadata.StorageClass = storageClassOf(c.Header)
	}
	record, err := c.put(from.Content, metadata)
	if err != nil {
		return err
	}
	return c.reply("CopyObjectResult", copyResult{record.ETag, s3front.Timestamp(record.Modified)})
}

func deleteObject(c *call) error {
	only, err := c.condition()
	if err == nil {
		err = c.objects.Delete(c.Context(), c.key, only)
	}
	if err != nil {
		return err
	}
	return c.noContent()
}

// doomed is an object that DeleteObjects names.
type doomed struct {
	Key, ETag string
	// These are refused.
	VersionID              string `xml:"VersionId"`
	LastModifiedTime, Size string
}

func (c *call) delete(object doomed) error {
	// "null" is what S3 calls the one version of an object in a bucket that keeps no others.
	if object.VersionID != "" && object.VersionID != "null" || object.LastModifiedTime != "" || object.Size != "" {
		return notImplemented("Hearth does not support VersionId, LastModifiedTime or Size here. Use ETag as the condition.")
	}
	return c.objects.Delete(c.Context(), object.Key, layout.Condition{Match: s3front.ETags([]string{object.ETag})})
}

func (s *Server) deleteObjects(c *call) error {
	text, err := c.readDocument()
	if err != nil {
		return err
	}
	var asked struct {
		Quiet  bool
		Object []doomed
	}
	if xml.Unmarshal(text, &asked) != nil || len(asked.Object) == 0 || len(asked.Object) > r2.MaxDeletes {
		return refuse(http.StatusBadRequest, "MalformedXML", "The body must name from 1 to %d objects.", r2.MaxDeletes)
	}
	failures := make([]*values.Failure, len(asked.Object))
	var deletes errgroup.Group
	deletes.SetLimit(deletesAtOnce)
	for i, object := range asked.Object {
		deletes.Go(func() error {
			err := c.delete(object)
			if err == nil {
				return nil
			}
			failures[i] = values.Explain(c.Context(), err, s.Log)
			// A failure of the store fails the whole call, which clients then send again.
			if failures[i].Status == http.StatusServiceUnavailable {
				return failures[i]
			}
			return nil
		})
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
		if failure := failures[i]; failure != nil {
			result.Error = append(result.Error, outcome{object.Key, failure.Code, failure.Message})
		} else if !asked.Quiet {
			result.Deleted = append(result.Deleted, outcome{Key: object.Key})
		}
	}
	return c.reply("DeleteResult", result)
}

// The prefixes of the headers with a copy's conditions.
const (
	sourcePrefix      = copySourceHeader + "-"
	destinationPrefix = "Cf-Copy-Destination-"
)

// condition is what the object must be for a write to happen. S3 and R2 name a copy's headers differently.
func (c *call) condition() (layout.Condition, error) {
	only, err := s3front.Condition(c.Header, "")
	if err != nil {
		return only, err
	}
	r2s, err := s3front.Condition(c.Header, destinationPrefix)
	switch {
	case err != nil || r2s.IsZero():
		return only, err
	case !only.IsZero():
		return only, refuse(http.StatusBadRequest, "InvalidArgument", "Give either If-… headers or cf-copy-destination-if-… headers.")
	}
	return r2s, nil
}
