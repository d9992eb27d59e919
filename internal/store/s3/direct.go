package s3

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/encoding/httpbinding"

	"github.com/hearth-workers/hearth/internal/store"
)

// direct sends the requests that every write of a Durable Object makes, without the
// SDK's middleware, which takes more CPU than the request. Any answer that is
// neither a plain one nor a passing failure is left to the SDK, which asks again and knows the errors.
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

// request is one for an object.
type request struct {
	method, key string
	body        []byte
	// only is the condition of a PUT, as this server wants it, and writeID what is kept with the value if it has one.
	only    store.Condition
	writeID string
}

// writeIDName is that of the metadata by which a conditional write is known again.
const (
	writeIDName   = "hearth-write"
	writeIDHeader = "X-Amz-Meta-" + writeIDName
)

func (r request) header() http.Header {
	header := http.Header{"Accept-Encoding": {"identity"}}
	if r.method == http.MethodPut {
		header.Set("Content-Type", "application/octet-stream")
	}
	if r.only == store.Nothing {
		header.Set("If-None-Match", "*")
	} else if r.only != store.Anything {
		header.Set("If-Match", string(r.only))
	}
	if r.writeID != "" {
		header.Set(writeIDHeader, r.writeID)
	}
	return header
}

// errUnsigned means that there are no credentials here to sign with. The SDK may have other ways.
var errUnsigned = errors.New("the request could not be signed")

// send calls progress whenever some of the answer has come.
func (d *direct) send(ctx context.Context, r request, progress func()) answer {
	if d.options.Credentials == nil {
		return answer{err: errUnsigned}
	}
	credentials, err := d.options.Credentials.Retrieve(ctx)
	if err != nil {
		return answer{err: errUnsigned}
	}
	target := d.bucket
	target.Path = strings.TrimSuffix(target.Path, "/") + "/" + r.key
	target.RawPath = httpbinding.EscapePath(target.Path, false)
	req := (&http.Request{Method: r.method, URL: &target, Header: r.header(), ContentLength: int64(len(r.body))}).WithContext(ctx)
	if len(r.body) > 0 {
		req.Body = io.NopCloser(bytes.NewReader(r.body))
	}
	sum := sha256.Sum256(r.body)
	hash := hex.EncodeToString(sum[:])
	req.Header.Set("X-Amz-Content-Sha256", hash)
	if d.signer.SignHTTP(ctx, credentials, req, hash, "s3", d.options.Region, time.Now()) != nil {
		return answer{err: errUnsigned}
	}
	resp, err := d.options.HTTPClient.Do(req)
	if err != nil {
		return answer{err: err}
	}
	defer resp.Body.Close()
	body, err := readBody(resp.Body, resp.ContentLength, progress)
	if err != nil {
		return answer{err: err}
	}
	a := answer{status: resp.StatusCode, tag: resp.Header.Get("ETag"), writeID: resp.Header.Get(writeIDHeader), body: body}
	if a.status >= http.StatusMultipleChoices {
		var failure struct{ Code, Message string }
		_ = xml.Unmarshal(body, &failure)
		a.code = failure.Code
		a.err = fmt.Errorf("the S3 server answered %d %.100s %.300s", a.status, failure.Code, failure.Message)
	}
	return a
}

func readBody(body io.Reader, size int64, progress func()) ([]byte, error) {
	// A buffer of this size is all that a wrong length can cost.
	const trusted = 256 << 20
	value := bytes.NewBuffer(make([]byte, 0, min(max(size, 0), trusted)+bytes.MinRead))
	_, err := value.ReadFrom(progressReader{body, progress})
	return value.Bytes(), err
}

type progressReader struct {
	io.Reader
	progress func()
}

func (r progressReader) Read(p []byte) (int, error) {
	r.progress()
	return r.Reader.Read(p)
}
