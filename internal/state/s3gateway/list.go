package s3gateway

import (
	"context"
	"encoding/hex"
	"encoding/xml"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

const maxKeys = 1000

type listing struct {
	XMLName               xml.Name `xml:"ListBucketResult"`
	EncodingType          string   `xml:",omitempty"`
	IsTruncated           bool
	NextContinuationToken string `xml:",omitempty"`
	Contents              []Listed
	CommonPrefixes        []commonPrefix
	// last is the last key or prefix.
	last string
}

// Listed is a key in a listing.
type Listed struct {
	Key          string
	Size         int64
	ETag         string
	LastModified time.Time
	// Metadata is set if the Query asked for it.
	Metadata *layout.Metadata `xml:"-"`
	stored   store.Entry
}

type commonPrefix struct{ Prefix string }

func (l *listing) escape() {
	for i := range l.Contents {
		l.Contents[i].Key = url.QueryEscape(l.Contents[i].Key)
	}
	for i := range l.CommonPrefixes {
		l.CommonPrefixes[i].Prefix = url.QueryEscape(l.CommonPrefixes[i].Prefix)
	}
}

// keyRange bounds a listing by keys of the store. Either may be empty.
type keyRange struct{ after, last string }

// list is ListObjectsV2.
func (b *Bucket) list(ctx context.Context, w http.ResponseWriter, query url.Values) error {
	limit, err := strconv.Atoi(query.Get("max-keys"))
	if err != nil {
		limit = maxKeys
	}
	out, err := b.listPage(ctx, Query{
		Prefix:     query.Get("prefix"),
		Delimiter:  query.Get("delimiter"),
		StartAfter: query.Get("start-after"),
		Token:      query.Get("continuation-token"),
		Limit:      limit,
	})
	if err != nil {
		return err
	}
	out.EncodingType = query.Get("encoding-type")
	if out.EncodingType == "url" {
		out.escape()
	}
	writeXML(w, http.StatusOK, out)
	return nil
}

// Query asks for a page of a listing. A Token is the store's key to go on after, below the area.
type Query struct {
	Prefix, Delimiter, StartAfter, Token string
	Limit                                int
	// WithMetadata costs a read of each object.
	WithMetadata bool
}

func (b *Bucket) boundsOf(ctx context.Context, a area, q Query) (bounds keyRange, err error) {
	if b.keepsHistory(a.prefix(q.Prefix)) {
		if bounds, err = b.hideHistory(ctx, a.prefix(q.Prefix)); err != nil {
			return bounds, err
		}
	}
	token, err := hex.DecodeString(q.Token)
	switch {
	case err != nil:
		return bounds, refuse(http.StatusBadRequest, "InvalidArgument")
	case len(token) > 0:
		bounds.after = max(bounds.after, a.storePrefix+string(token))
	case strings.HasPrefix(q.StartAfter, a.bucketPrefix):
		bounds.after = max(bounds.after, a.key(q.StartAfter))
	}
	return bounds, nil
}

func (b *Bucket) listPage(ctx context.Context, q Query) (out listing, _ error) {
	a, ok := findArea(b.group, q.Prefix)
	if !ok {
		return out, errDenied
	}
	bounds, err := b.boundsOf(ctx, a, q)
	if err != nil {
		return out, err
	}
	limit := min(q.Limit, maxKeys)
	after := bounds.after
	scanned := limit + 1
	for more := limit > 0; more && !out.IsTruncated; {
		entries, err := b.store.Scan(ctx, a.prefix(q.Prefix), after, scanned)
		if err != nil {
			return out, err
		}
		if bounds.last != "" {
			entries = slices.DeleteFunc(entries, func(e store.Entry) bool { return e.Key > bounds.last })
		}
		more = len(entries) == scanned
		for _, entry := range entries {
			name := a.name(entry.Key)
			isTombstone := a.files && entry.Size == layout.TombstoneSize
			if isTombstone {
				scanned = max(scanned, maxKeys) // There may be many more.
			}
			if entry.Key <= after || isTombstone || !isListed(b.group, name) {
				after = max(after, entry.Key)
				continue
			}
			out.IsTruncated = len(out.Contents)+len(out.CommonPrefixes) == limit
			if out.IsTruncated {
				out.NextContinuationToken = hex.EncodeToString([]byte(after[len(a.storePrefix):]))
				break
			}
			if at := strings.Index(name[len(q.Prefix):], q.Delimiter); q.Delimiter != "" && at >= 0 {
				common := name[:len(q.Prefix)+at+len(q.Delimiter)]
				out.CommonPrefixes = append(out.CommonPrefixes, commonPrefix{common})
				out.last = common
				after = a.prefix(common) + layout.PastAll
			} else {
				out.Contents = append(out.Contents, Listed{
					Key: name, Size: entry.Size, ETag: `""`, LastModified: entry.Modified.UTC(), stored: entry,
				})
				out.last = name
				after = entry.Key
			}
		}
	}
	if a.files {
		out.Contents, err = b.describe(ctx, out.Contents, q.WithMetadata)
	}
	return out, err
}
