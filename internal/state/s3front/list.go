package s3front

import (
	"net/http"
	"net/url"
	"strconv"

	"github.com/aws/smithy-go/encoding/httpbinding"

	"github.com/hearth-workers/hearth/internal/state/values"
)

// PageSize reads a parameter such as max-keys.
func PageSize(query url.Values, parameter string) (int, error) {
	if !query.Has(parameter) {
		return values.MaxListed, nil
	}
	size, err := strconv.ParseUint(query.Get(parameter), 10, 31)
	if err != nil {
		return 0, values.Refusal(http.StatusBadRequest, "InvalidArgument", "%s must be a whole number.", parameter)
	}
	return min(int(size), values.MaxListed), nil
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

// List answers ListObjects for a bucket of this name.
func List(w http.ResponseWriter, query url.Values, name string, find func(values.Query) (values.Page, error)) error {
	limit, err := PageSize(query, "max-keys")
	if err != nil {
		return err
	}
	q := values.Query{Prefix: query.Get("prefix"), Delimiter: query.Get("delimiter"), StartAfter: query.Get("marker"), Limit: limit}
	isSecondVersion := query.Get("list-type") == "2"
	if isSecondVersion {
		q.StartAfter = query.Get("start-after")
		q.Token = query.Get("continuation-token")
	}
	page, err := find(q)
	if err != nil {
		return err
	}
	// XML cannot hold every character that a key can.
	encoding := query.Get("encoding-type")
	encode := func(text string) string {
		if encoding == "url" {
			return httpbinding.EscapePath(text, false)
		}
		return text
	}
	list := objectList{
		Name:         name,
		Prefix:       encode(q.Prefix),
		Delimiter:    encode(q.Delimiter),
		EncodingType: encoding,
		MaxKeys:      limit,
		KeyCount:     len(page.Objects) + len(page.Prefixes),
		IsTruncated:  page.Token != "",
	}
	for _, o := range page.Objects {
		list.Contents = append(list.Contents, listedObject{encode(o.Key), Timestamp(o.LastModified), o.ETag, o.Size, "STANDARD"})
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
	WriteXML(w, http.StatusOK, "ListBucketResult", list)
	return nil
}
