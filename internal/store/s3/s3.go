// Package s3 is a store in a bucket of any S3 server that honours conditional writes.
package s3

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"

	"github.com/hearth-workers/hearth/internal/store"
)

// Store implements store.Store.
type Store struct {
	client *awss3.Client
	direct *direct
	bucket string
	prefix string
}

// Open connects to s3://bucket/prefix, with the endpoint, region and
// credentials that the usual AWS_… variables and files give. It sends nothing.
func Open(ctx context.Context, address string) (*Store, error) {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || u.User != nil || u.RawQuery != "" {
		return nil, errors.New(
			"the store's URL must be s3://bucket/prefix; give the server in AWS_ENDPOINT_URL, and the keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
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
	s := &Store{bucket: u.Host, prefix: strings.TrimLeft(strings.Trim(u.Path, "/")+"/", "/")}
	s.client = awss3.NewFromConfig(settings, func(o *awss3.Options) {
		// Servers other than Amazon's seldom have a DNS name for each bucket, or its newer checksums.
		o.UsePathStyle = o.BaseEndpoint != nil
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	})
	if s.direct, err = newDirect(ctx, s.client.Options(), s.bucket); err != nil {
		return nil, fmt.Errorf("cannot use %s as the store: %w", address, err)
	}
	return s, nil
}

func errorCode(err error) string {
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return api.ErrorCode()
	}
	return ""
}

// Get implements store.Store.
func (s *Store) Get(ctx context.Context, key string) ([]byte, string, error) {
	a := s.direct.send(ctx, http.MethodGet, s.prefix+key, http.Header{}, nil)
	if a.status == http.StatusOK {
		return a.body, a.tag, nil
	}
	if a.absent() {
		return nil, "", store.ErrNotFound
	}
	out, err := s.client.GetObject(ctx, &awss3.GetObjectInput{Bucket: &s.bucket, Key: new(s.prefix + key)})
	if errorCode(err) == "NoSuchKey" {
		return nil, "", store.ErrNotFound
	}
	if err != nil {
		return nil, "", err
	}
	defer out.Body.Close()
	value := bytes.NewBuffer(make([]byte, 0, max(aws.ToInt64(out.ContentLength), 0)+bytes.MinRead))
	_, err = io.Copy(value, out.Body)
	return value.Bytes(), aws.ToString(out.ETag), err
}

// Write implements store.Store.
func (s *Store) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
	in := awss3.PutObjectInput{Bucket: &s.bucket, Key: new(s.prefix + key)}
	header := http.Header{"Content-Type": {"application/octet-stream"}}
	if only == store.Nothing {
		in.IfNoneMatch = new("*")
		header.Set("If-None-Match", "*")
	} else if only != store.Anything {
		in.IfMatch = new(string(only))
		header.Set("If-Match", string(only))
	}
	a := s.direct.send(ctx, http.MethodPut, s.prefix+key, header, value)
	for a.raced() {
		a = s.direct.send(ctx, http.MethodPut, s.prefix+key, header, value)
	}
	if a.status == http.StatusOK {
		return a.tag, nil
	}
	if a.status == http.StatusPreconditionFailed {
		return "", store.ErrConflict
	}
	for {
		in.Body = bytes.NewReader(value)
		out, err := s.client.PutObject(ctx, &in)
		switch code := errorCode(err); {
		case err == nil:
			return aws.ToString(out.ETag), nil
		case code == "PreconditionFailed" || code == "NoSuchKey":
			// The direct request, or a try that the SDK made by itself, may have landed.
			return "", store.ErrMaybeWritten
		case code != "ConditionalRequestConflict": // Another write was under way, and it may yet fail: ask again.
			return "", err
		}
	}
}

// Scan implements store.Store.
func (s *Store) Scan(ctx context.Context, prefix, after string, limit int) (entries []store.Entry, err error) {
	in := &awss3.ListObjectsV2Input{
		Bucket:  &s.bucket,
		Prefix:  new(s.prefix + prefix),
		MaxKeys: new(int32(min(limit, 1000))),
	}
	if after != "" {
		in.StartAfter = new(s.prefix + after)
	}
	for pages := awss3.NewListObjectsV2Paginator(s.client, in); pages.HasMorePages() && len(entries) < limit; {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, object := range page.Contents {
			if key := strings.TrimPrefix(aws.ToString(object.Key), s.prefix); !strings.HasSuffix(key, "/") && key != after {
				entries = append(entries, store.Entry{
					Key:      key,
					Size:     aws.ToInt64(object.Size),
					Modified: aws.ToTime(object.LastModified),
				})
			}
		}
	}
	return entries[:min(len(entries), limit)], nil
}

// Delete implements store.Store.
func (s *Store) Delete(ctx context.Context, key string) error {
	if s.direct.send(ctx, http.MethodDelete, s.prefix+key, http.Header{}, nil).status == http.StatusNoContent {
		return nil
	}
	_, err := s.client.DeleteObject(ctx, &awss3.DeleteObjectInput{Bucket: &s.bucket, Key: new(s.prefix + key)})
	return err
}
