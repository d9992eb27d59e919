// Package s3 is a store in a bucket of any S3 server that honours conditional writes.
package s3

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/xml"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/retry"
)

// Store implements store.Backend.
type Store struct {
	client *client
	prefix string
	// bareTags is set for a server that takes If-Match only without quotes.
	bareTags bool

	// probing guards honoursDeleteIf, which is nil until the server has been tried.
	probing         sync.Mutex
	honoursDeleteIf *bool
}

// styles are the queries that a store's URL may have. They say whether the bucket's name is in the
// path, or is part of the host's.
var styles = map[string]bool{"style=path": true, "style=virtual": false}

// Open connects to s3://bucket/prefix, with the endpoint, region and
// credentials that the usual AWS_… variables and files give. It sends nothing.
func Open(ctx context.Context, address string) (*Store, error) { return OpenAt(ctx, address, Server{}) }

// Server has what is to differ from those variables. Any of it may be empty.
type Server struct {
	Endpoint, Region                   string
	AccessKey, SecretKey, SessionToken string
}

func (s Server) apply(o *awss3.Options) {
	o.Region = cmp.Or(s.Region, o.Region)
	if s.Endpoint != "" {
		o.BaseEndpoint = &s.Endpoint
	}
	if s.AccessKey != "" {
		o.Credentials = credentials.NewStaticCredentialsProvider(s.AccessKey, s.SecretKey, s.SessionToken)
	}
}

// OpenAt is Open for a store that may be on another server.
func OpenAt(ctx context.Context, address string, server Server) (*Store, error) {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || u.User != nil {
		return nil, errors.New(
			"the URL must be s3://bucket/prefix; give the server in AWS_ENDPOINT_URL, and the keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	inPath, styleGiven := styles[u.RawQuery]
	if u.RawQuery != "" && !styleGiven {
		return nil, errors.New("the URL may end only in ?style=virtual or ?style=path; " +
			"give the server in AWS_ENDPOINT_URL, and the keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	settings, err := config.LoadDefaultConfig(ctx, config.WithDefaultRegion("us-east-1"), config.WithHTTPClient(
		// With the default of 10, a busy node would keep opening connections.
		awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
			t.MaxIdleConns = 256
			t.MaxIdleConnsPerHost = 256
		})))
	if err != nil {
		return nil, fmt.Errorf("reading the AWS settings: %w", err)
	}
	s := &Store{prefix: strings.TrimLeft(strings.Trim(u.Path, "/")+"/", "/")}
	sdk := awss3.NewFromConfig(settings, func(o *awss3.Options) {
		server.apply(o)
		// Servers other than Amazon's seldom have a DNS name for each bucket.
		o.UsePathStyle = inPath || !styleGiven && o.BaseEndpoint != nil
	})
	if s.client, err = newClient(ctx, sdk.Options(), u.Host); err != nil {
		return nil, fmt.Errorf("cannot use %s as the store: %w", address, err)
	}
	return s, nil
}

// Check fails unless the server honours conditional writes, and finds out how it wants them written.
// Call it before any other use.
func (s *Store) Check(ctx context.Context) error {
	err := store.CheckConditions(ctx, s)
	if !errors.Is(err, store.ErrConflict) {
		return err
	}
	// Ceph before 19.2.7 and 20.2.1 compares the header, quotes and all, with a tag that has none. R2 insists on them.
	s.bareTags = true
	err = store.CheckConditions(ctx, s)
	if errors.Is(err, store.ErrConflict) {
		return errors.New("the server refuses a PUT whose If-Match is right, with quotes or without. Use a server with conditional writes")
	}
	return err
}

// send carries out a request, with as many tries as it takes. unsure is set if it may have been carried out twice.
func (s *Store) send(ctx context.Context, r request) (last answer, unsure bool) {
	patience := retry.Patience
	if r.method == http.MethodDelete {
		patience = retry.DeletePatience
	} else if r.query != nil {
		patience = retry.ListPatience
	}
	if s.bareTags {
		r.only = store.Condition(strings.Trim(string(r.only), `"`))
	}
	unsure, err := retry.Do(ctx, patience, len(r.body), func(ctx context.Context, progress func()) (retry.Ending, error) {
		last = s.client.send(ctx, r, progress)
		return last.ending(), last.err
	})
	last.err = err
	return last, unsure
}

// Get implements store.Store.
func (s *Store) Get(ctx context.Context, key string) ([]byte, string, error) {
	a, _ := s.send(ctx, request{method: http.MethodGet, key: s.prefix + key})
	if a.absent() {
		return nil, "", store.ErrNotFound
	}
	if a.err != nil {
		return nil, "", a.err
	}
	return a.body, a.tag, nil
}

// Write implements store.Store.
func (s *Store) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
	r := request{method: http.MethodPut, key: s.prefix + key, body: value, only: only}
	if only != store.Anything {
		r.writeID = rand.Text()
	}
	a, unsure := s.send(ctx, r)
	switch {
	case only == store.Anything || !a.conflict():
		return a.tag, a.err
	case !unsure:
		return "", store.ErrConflict
	}
	// What it met may be its own earlier try. Equal bytes would not prove that, as two writers can send the same.
	stored, _ := s.send(ctx, request{method: http.MethodGet, key: r.key})
	switch {
	case stored.err != nil && !stored.absent():
		return "", fmt.Errorf("finding out whether a write landed: %w", stored.err)
	case stored.writeID == r.writeID:
		return stored.tag, nil
	}
	return "", store.ErrMaybeWritten
}

// listing is a page of ListObjectsV2.
type listing struct {
	XMLName               xml.Name `xml:"ListBucketResult"`
	IsTruncated           bool
	NextContinuationToken string
	Contents              []struct {
		Key, ETag    string
		Size         int64
		LastModified time.Time
	}
}

// Scan implements store.Store.
func (s *Store) Scan(ctx context.Context, prefix, after string, limit int) (entries []store.Entry, err error) {
	query := url.Values{"list-type": {"2"}, "prefix": {s.prefix + prefix}}
	if after != "" {
		query.Set("start-after", s.prefix+after)
	}
	for more := true; more && len(entries) < limit; {
		query.Set("max-keys", strconv.Itoa(min(limit-len(entries), 1000)))
		a, _ := s.send(ctx, request{method: http.MethodGet, query: query})
		if a.err != nil {
			return nil, a.err
		}
		var page listing
		if err := xml.Unmarshal(a.body, &page); err != nil {
			return nil, fmt.Errorf("the S3 server's listing cannot be read: %w", err)
		}
		for _, object := range page.Contents {
			if key := strings.TrimPrefix(object.Key, s.prefix); !strings.HasSuffix(key, "/") && key != after {
				entries = append(entries, store.Entry{Key: key, Size: object.Size, Modified: object.LastModified, Tag: strings.Trim(object.ETag, `"`)})
			}
		}
		more = page.IsTruncated && page.NextContinuationToken != ""
		query.Set("continuation-token", page.NextContinuationToken)
	}
	return entries[:min(len(entries), limit)], nil
}

// Skim implements store.Skimmer. S3's own delimiter lists no key of a folder, and not all servers take any but "/".
func (*Store) Skim(context.Context, string, string, string, int) ([]store.Entry, error) {
	return nil, errors.ErrUnsupported
}

// Delete implements store.Store.
func (s *Store) Delete(ctx context.Context, key string) error {
	if a, _ := s.send(ctx, request{method: http.MethodDelete, key: s.prefix + key}); !a.absent() {
		return a.err
	}
	return nil
}

// LongestKey is the most bytes that a key may have, after the store's prefix.
func (s *Store) LongestKey() int { return 1024 - len(s.prefix) }

// DeleteLeftovers implements store.Backend. A write leaves none.
func (*Store) DeleteLeftovers(context.Context, time.Time) error { return nil }
