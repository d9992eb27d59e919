package s3api

import (
	"net/http"
	"strconv"

	"github.com/aws/smithy-go/encoding/httpbinding"

	"github.com/hearth-workers/hearth/internal/state/s3gateway"
)

const maxPage = 1000

func (c *call) pageSize(parameter string) (int, error) {
	if !c.query.Has(parameter) {
		return maxPage, nil
	}
	size, err := strconv.ParseUint(c.query.Get(parameter), 10, 31)
	if err != nil {
		return 0, refuse(http.StatusBadRequest, "InvalidArgument", "%s must be a whole number.", parameter)
	}
	return min(int(size), maxPage), nil
}

type listedObject struct {
	Key, LastModified, ETag string
	Size                    int64
	StorageClass            string
}

type commonPrefix struct{ Prefix string }

// objectList is the answer to both versions of ListObjects. The first goes on from a marker, and the second from a token.
type objectList struct {
	Name, Prefix            string
	Delimiter, EncodingType string `xml:",omitempty"`
	MaxKeys, KeyCount       int
	IsTruncated             bool

	Marker, NextMarker                                   string `xml:",omitempty"`
	StartAfter, ContinuationToken, NextContinuationToken string `xml:",omitempty"`

	Contents       []listedObject
	CommonPrefixes []commonPrefix
}

func listObjects(c *call) error {
	limit, err := c.pageSize("max-keys")
	if err != nil {
		return err
	}
	q := s3gateway.Query{Prefix: c.query.Get("prefix"), Delimiter: c.query.Get("delimiter"), StartAfter: c.query.Get("marker"), Limit: limit}
	isSecondVersion := c.query.Get("list-type") == "2"
	if isSecondVersion {
		q.StartAfter = c.query.Get("start-after")
		q.Token = c.query.Get("continuation-token")
	}
	if max(len(q.Prefix), len(q.StartAfter)) > s3gateway.MaxKeyLength {
		return refuse(http.StatusBadRequest, "InvalidArgument", "A prefix or a marker may have %d bytes.", s3gateway.MaxKeyLength)
	}
	page, err := c.objects.List(c.Context(), q)
	if err != nil {
		return err
	}
	// XML cannot hold every character that a key can.
	encoding := c.query.Get("encoding-type")
	encode := func(text string) string {
		if encoding == "url" {
			return httpbinding.EscapePath(text, false)
		}
		return text
	}
	list := objectList{
		Name:         c.bucketName,
		Prefix:       encode(q.Prefix),
		Delimiter:    encode(q.Delimiter),
		EncodingType: encoding,
		MaxKeys:      limit,
		KeyCount:     len(page.Objects) + len(page.Prefixes),
		IsTruncated:  page.Token != "",
	}
	for _, o := range page.Objects {
		list.Contents = append(list.Contents, listedObject{encode(o.Key), timestamp(o.LastModified), o.ETag, o.Size, "STANDARD"})
	}
	for _, prefix := range page.Prefixes {
		list.CommonPrefixes = append(list.CommonPrefixes, commonPrefix{encode(prefix)})
	}
	if isSecondVersion {
		list.StartAfter = encode(q.StartAfter)
		list.ContinuationToken = q.Token
		list.NextContinuationToken = page.Token
	} else {
		list.Marker = encode(q.StartAfter)
		list.NextMarker = encode(page.Last)
	}
	return c.reply("ListBucketResult", list)
}
