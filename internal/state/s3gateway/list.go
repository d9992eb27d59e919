package s3gateway

import (
	"context"
	"encoding/hex"
	"encoding/xml"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/state/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

const maxKeys = 1000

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
	stored       store.Entry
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
				out.Contents = append(out.Contents, listed{name, entry.Size, `""`, entry.Modified.UTC(), entry})
				after = entry.Key
			}
		}
	}
	if a.files {
		if out.Contents, err = b.describe(ctx, out.Contents); err != nil {
			return err
		}
	}
	out.EncodingType = query.Get("encoding-type")
	if out.EncodingType == "url" {
		out.escape()
	}
	writeXML(w, http.StatusOK, out)
	return nil
}

func (l *listing) escape() {
	for i := range l.Contents {
		l.Contents[i].Key = url.QueryEscape(l.Contents[i].Key)
	}
	for i := range l.CommonPrefixes {
		l.CommonPrefixes[i].Prefix = url.QueryEscape(l.CommonPrefixes[i].Prefix)
	}
}
