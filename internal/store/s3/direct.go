package s3

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/encoding/httpbinding"
)

// direct sends the requests that every write of a Durable Object makes, without the
// SDK's middleware, which takes more CPU than the request. Any answer but the
// plain ones is left to the SDK, which asks again and knows the errors.
type direct struct {
	options awss3.Options
	signer  *v4.Signer
	bucket  url.URL
}

func newDirect(ctx context.Context, o awss3.Options, bucket string) (*direct, error) {
	endpoint, err := o.EndpointResolverV2.ResolveEndpoint(ctx, awss3.EndpointParameters{
		Bucket: &bucket, Region: &o.Region, Endpoint: o.BaseEndpoint, ForcePathStyle: &o.UsePathStyle,
		UseFIPS:      new(o.EndpointOptions.UseFIPSEndpoint == aws.FIPSEndpointStateEnabled),
		UseDualStack: new(o.EndpointOptions.UseDualStackEndpoint == aws.DualStackEndpointStateEnabled),
	})
	return &direct{o, v4.NewSigner(func(s *v4.SignerOptions) { s.DisableURIPathEscaping = true }), endpoint.URI}, err
}

// answer has the status 0 if none came.
type answer struct {
	status int
	tag    string
	body   []byte
}

func (a answer) absent() bool {
	return a.status == http.StatusNotFound && bytes.Contains(a.body, []byte("<Code>NoSuchKey</Code>"))
}

// raced reports whether a write was refused because another was under way. That one may yet fail, so it is sent again.
func (a answer) raced() bool {
	return a.status == http.StatusConflict && bytes.Contains(a.body, []byte("<Code>ConditionalRequestConflict</Code>"))
}

func (d *direct) send(ctx context.Context, method, key string, header http.Header, body []byte) answer {
	if d.options.Credentials == nil {
		return answer{}
	}
	credentials, err := d.options.Credentials.Retrieve(ctx)
	if err != nil {
		return answer{}
	}
	target := d.bucket
	sum := sha256.Sum256(body)
	target.Path = strings.TrimSuffix(target.Path, "/") + "/" + key
	target.RawPath = httpbinding.EscapePath(target.Path, false)
	req := (&http.Request{Method: method, URL: &target, Header: header, ContentLength: int64(len(body))}).WithContext(ctx)
	if len(body) > 0 {
		req.Body = io.NopCloser(bytes.NewReader(body))
	}
	hash := hex.EncodeToString(sum[:])
	header.Set("X-Amz-Content-Sha256", hash)
	header.Set("Accept-Encoding", "identity")
	if d.signer.SignHTTP(ctx, credentials, req, hash, "s3", d.options.Region, time.Now()) != nil {
		return answer{}
	}
	resp, err := d.options.HTTPClient.Do(req)
	if err != nil {
		return answer{}
	}
	defer resp.Body.Close()
	value := bytes.NewBuffer(make([]byte, 0, max(resp.ContentLength, 0)+bytes.MinRead))
	if _, err = value.ReadFrom(resp.Body); err != nil {
		return answer{}
	}
	return answer{resp.StatusCode, resp.Header.Get("ETag"), value.Bytes()}
}
