package s3api

import (
	"cmp"
	"encoding/xml"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/state/r2"
	"github.com/hearth-workers/hearth/internal/state/s3front"
	"github.com/hearth-workers/hearth/internal/state/values"
)

func beginUpload(c *call) error {
	only, err := c.condition()
	if err != nil {
		return err
	}
	id, err := c.objects.BeginUpload(c.Context(), c.key, withMetadataOf(c.Header, layout.Metadata{}), only)
	if err != nil {
		return err
	}
	return c.reply("InitiateMultipartUploadResult", struct {
		Bucket, Key string
		ID          string `xml:"UploadId"`
	}{c.bucketName, c.key, id})
}

func (s *Server) serveUpload(c *call) error {
	upload, err := c.objects.FindUpload(c.Context(), c.key, c.query.Get("uploadId"))
	if err != nil {
		return err
	}
	if only, err := c.condition(); c.Method != http.MethodPost && (err != nil || !only.IsZero()) {
		return notImplemented("An upload takes If-… headers only when it is created or completed.")
	}
	number, _ := strconv.Atoi(c.query.Get("partNumber"))
	switch {
	case c.Method == http.MethodPut && c.Header.Get(copySourceHeader) != "":
		return s.copyPart(c, upload, number)
	case c.Method == http.MethodPut:
		return putPart(c, upload, number)
	case c.Method == http.MethodPost:
		return complete(c, upload)
	case c.Method == http.MethodGet:
		return listParts(c, upload)
	case c.Method != http.MethodDelete:
		return errMethod
	}
	if err := upload.Abort(c.Context()); err != nil {
		return err
	}
	return c.noContent()
}

func putPart(c *call, upload r2.Upload, number int) error {
	body, err := c.openBody()
	if err != nil {
		return err
	}
	etag, err := upload.PutPart(c.Context(), number, values.Content{Body: body, Size: body.size})
	if err == nil {
		c.w.Header().Set("ETag", etag)
		c.w.WriteHeader(http.StatusOK)
	}
	return err
}

func (s *Server) copyPart(c *call, upload r2.Upload, number int) error {
	from, err := s.openSource(c)
	if err != nil {
		return err
	}
	defer from.close()
	etag, err := upload.PutPart(c.Context(), number, from.Content)
	if err != nil {
		return err
	}
	return c.reply("CopyPartResult", copyResult{etag, s3front.Timestamp(time.Now())})
}

func complete(c *call, upload r2.Upload) error {
	only, err := c.condition()
	if err != nil {
		return err
	}
	list, err := c.readDocument()
	if err != nil {
		return err
	}
	var asked struct{ Part []r2.Chosen }
	if xml.Unmarshal(list, &asked) != nil || len(asked.Part) == 0 {
		return refuse(http.StatusBadRequest, "MalformedXML", "The body must list the parts.")
	}
	chosen := asked.Part
	if size := c.Header.Get("X-Amz-Mp-Object-Size"); size != "" {
		whole, err := upload.Join(c.Context(), chosen)
		if err != nil {
			return err
		}
		if size != strconv.FormatInt(whole.Size, 10) {
			return refuse(http.StatusBadRequest, "InvalidRequest", "The parts have %d bytes, which is not x-amz-mp-object-size.", whole.Size)
		}
	}
	record, err := upload.Complete(c.Context(), chosen, only)
	if err != nil {
		return err
	}
	return c.reply("CompleteMultipartUploadResult", struct{ Bucket, Key, ETag string }{c.bucketName, c.key, record.ETag})
}

func listParts(c *call, upload r2.Upload) error {
	limit, err := s3front.PageSize(c.query, "max-parts")
	if err != nil {
		return err
	}
	parts, err := upload.Parts(c.Context())
	if err != nil {
		return err
	}
	type part struct {
		PartNumber         int
		ETag, LastModified string
		Size               int64
	}
	var result struct {
		Bucket, Key                                      string
		PartNumberMarker, NextPartNumberMarker, MaxParts int
		IsTruncated                                      bool
		Part                                             []part
	}
	result.Bucket = c.bucketName
	result.Key = c.key
	result.MaxParts = limit
	result.PartNumberMarker, _ = strconv.Atoi(c.query.Get("part-number-marker"))
	parts = slices.DeleteFunc(parts, func(p r2.Part) bool { return p.PartNumber <= result.PartNumberMarker })
	result.IsTruncated = len(parts) > limit
	for _, p := range parts[:min(len(parts), limit)] {
		result.Part = append(result.Part, part{p.PartNumber, p.ETag, s3front.Timestamp(p.LastModified), p.Size})
		result.NextPartNumberMarker = p.PartNumber
	}
	return c.reply("ListPartsResult", result)
}

func listUploads(c *call) error {
	if c.query.Get("delimiter") != "" {
		return notImplemented("Hearth does not support a delimiter in a listing of uploads.")
	}
	limit, err := s3front.PageSize(c.query, "max-uploads")
	if err != nil {
		return err
	}
	uploads, err := c.objects.Uploads(c.Context())
	if err != nil {
		return err
	}
	order := func(a, b r2.OpenUpload) int { return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.ID, b.ID)) }
	// With no ID, the marker is past all of its key's uploads.
	marker := r2.OpenUpload{Key: c.query.Get("key-marker"), ID: cmp.Or(c.query.Get("upload-id-marker"), "~")}
	uploads = slices.DeleteFunc(uploads, func(u r2.OpenUpload) bool {
		return !strings.HasPrefix(u.Key, c.query.Get("prefix")) || order(u, marker) <= 0
	})
	slices.SortFunc(uploads, order)
	type upload struct {
		Key, Initiated string
		ID             string `xml:"UploadId"`
	}
	var result struct {
		Bucket, NextKeyMarker string
		NextID                string `xml:"NextUploadIdMarker"`
		IsTruncated           bool
		Upload                []upload
	}
	result.Bucket = c.bucketName
	result.IsTruncated = len(uploads) > limit
	for _, u := range uploads[:min(len(uploads), limit)] {
		result.Upload = append(result.Upload, upload{u.Key, s3front.Timestamp(u.Initiated), u.ID})
		result.NextKeyMarker = u.Key
		result.NextID = u.ID
	}
	return c.reply("ListMultipartUploadsResult", result)
}
