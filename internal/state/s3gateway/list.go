package s3gateway

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/xml"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/state/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	maxKeys = 1000
	// readAtOnce bounds the records that one listing reads together.
	readAtOnce = 16
)

type listing struct {
	XMLName               xml.Name `xml:"ListBucketResult"`
	EncodingType          string   `xml:",omitempty"`
	IsTruncated           bool
	NextContinuationToken string `xml:",omitempty"`
	Contents              []listed
	CommonPrefixes        []commonPrefix
}

type listed struct {
	Key          string
	Size         int64
	ETag         string
	LastModified time.Time
}

type commonPrefix struct{ Prefix string }

// list is ListObjectsV2. Its token is the store's key to go on after, below the area.
func (b *Bucket) list(ctx context.Context, w http.ResponseWriter, query url.Values) error {
	prefix := query.Get("prefix")
	delimiter := query.Get("delimiter")
	a, ok := findArea(b.group, prefix)
	if !ok {
		return errDenied
	}
	limit, err := strconv.Atoi(query.Get("max-keys"))
	if err != nil || limit > maxKeys {
		limit = maxKeys
	}
	var out listing
	after := ""
	token, err := hex.DecodeString(query.Get("continuation-token"))
	if err != nil {
		return refuse(http.StatusBadRequest, "InvalidArgument")
	}
	if len(token) > 0 {
		after = a.storePrefix + string(token)
	} else if start := query.Get("start-after"); strings.HasPrefix(start, a.bucketPrefix) {
		after = a.key(start)
	}
	for more := limit > 0; more && !out.IsTruncated; {
		entries, err := b.store.Scan(ctx, a.prefix(prefix), after, limit+1)
		if err != nil {
			return err
		}
		more = len(entries) > limit
		for _, entry := range entries {
			name := a.name(entry.Key)
			if entry.Key <= after || !isListed(b.group, name) {
				after = max(after, entry.Key)
				continue
			}
			out.IsTruncated = len(out.Contents)+len(out.CommonPrefixes) == limit
			if out.IsTruncated {
				out.NextContinuationToken = hex.EncodeToString([]byte(after[len(a.storePrefix):]))
				break
			}
			if at := strings.Index(name[len(prefix):], delimiter); delimiter != "" && at >= 0 {
				common := name[:len(prefix)+at+len(delimiter)]
				out.CommonPrefixes = append(out.CommonPrefixes, commonPrefix{common})
				after = a.prefix(common) + layout.PastAll
			} else {
				out.Contents = append(out.Contents, listed{name, entry.Size, `""`, entry.Modified.UTC()})
				after = entry.Key
			}
		}
	}
	if err := b.describe(ctx, a, &out); err != nil {
		return err
	}
	out.EncodingType = query.Get("encoding-type")
	if out.EncodingType == "url" {
		out.escape()
	}
	writeXML(w, http.StatusOK, out)
	return nil
}

// describe takes sizes and ETags from records. One that has just been deleted is left out.
func (b *Bucket) describe(ctx context.Context, a area, out *listing) error {
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(readAtOnce)
	for i := range out.Contents {
		item := &out.Contents[i]
		if a.files {
			reads.Go(func() error {
				r, _, err := b.read(ctx, a.key(item.Key))
				if errors.Is(err, store.ErrNotFound) {
					item.Key = ""
					err = nil
				} else if err == nil {
					item.Size = r.Size
					item.ETag = r.ETag
					item.LastModified = cmp.Or(r.Modified, item.LastModified)
				}
				return err
			})
		}
	}
	err := reads.Wait()
	out.Contents = slices.DeleteFunc(out.Contents, func(item listed) bool { return item.Key == "" })
	return err
}

func (l *listing) escape() {
	for i := range l.Contents {
		l.Contents[i].Key = url.QueryEscape(l.Contents[i].Key)
	}
	for i := range l.CommonPrefixes {
		l.CommonPrefixes[i].Prefix = url.QueryEscape(l.CommonPrefixes[i].Prefix)
	}
}
