package s3

import (
	"bytes"
	"context"
	"errors"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/hearth-workers/hearth/internal/store"
)

// sendBySDK is for what direct cannot do: other ways to sign, and correcting for a clock that is off.
func (s *Store) sendBySDK(ctx context.Context, r request, progress func()) answer {
	switch r.method {
	case http.MethodGet:
		out, err := s.client.GetObject(ctx, &awss3.GetObjectInput{Bucket: &s.bucket, Key: &r.key})
		if err != nil {
			return failureOf(err)
		}
		defer out.Body.Close()
		body, err := readBody(out.Body, aws.ToInt64(out.ContentLength), progress)
		if err != nil {
			return answer{err: err}
		}
		return answer{status: http.StatusOK, tag: aws.ToString(out.ETag), writeID: out.Metadata[writeIDName], body: body}
	case http.MethodPut:
		in := &awss3.PutObjectInput{Bucket: &s.bucket, Key: &r.key, Body: bytes.NewReader(r.body)}
		if r.only == store.Nothing {
			in.IfNoneMatch = new("*")
		} else if r.only != store.Anything {
			in.IfMatch = new(string(r.only))
		}
		if r.writeID != "" {
			in.Metadata = map[string]string{writeIDName: r.writeID}
		}
		out, err := s.client.PutObject(ctx, in)
		if err != nil {
			return failureOf(err)
		}
		return answer{status: http.StatusOK, tag: aws.ToString(out.ETag)}
	}
	in := &awss3.DeleteObjectInput{Bucket: &s.bucket, Key: &r.key}
	if r.only != store.Anything {
		in.IfMatch = new(string(r.only))
	}
	if _, err := s.client.DeleteObject(ctx, in); err != nil {
		return failureOf(err)
	}
	return answer{status: http.StatusNoContent}
}

// failureOf makes an answer of the SDK's error.
func failureOf(err error) answer {
	a := answer{err: err}
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		a.code = api.ErrorCode()
	}
	response, sent := errors.AsType[*smithyhttp.ResponseError](err)
	switch {
	case !sent:
		// It found no credentials, or the like, and would not next time.
		a.status = http.StatusBadRequest
	case response.HTTPStatusCode() >= http.StatusMultipleChoices:
		a.status = response.HTTPStatusCode()
	}
	return a
}
