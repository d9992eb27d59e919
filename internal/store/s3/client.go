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
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/encoding/httpbinding"

	"github.com/hearth-workers/hearth/internal/store"
)

// client sends requests to one bucket. The SDK gives it the settings, the credentials and the signature.
// The SDK's own middleware would take more CPU than the request, on the path of every write to an object.
type client struct {
	options awss3.Options
	signer  *v4.Signer
	bucket  url.URL
	// skew is how far the server's clock is ahead, once the server has refused a signature for its date.
	skew atomic.Int64
}

func newClient(ctx context.Context, o awss3.Options, bucket string) (*client, error) {
	endpoint, err := o.EndpointResolverV2.ResolveEndpoint(ctx, awss3.EndpointParameters{
		Bucket: &bucket, Region: &o.Region, Endpoint: o.BaseEndpoint, ForcePathStyle: &o.UsePathStyle,
		UseFIPS:      new(o.EndpointOptions.UseFIPSEndpoint == aws.FIPSEndpointStateEnabled),
		UseDualStack: new(o.EndpointOptions.UseDualStackEndpoint == aws.DualStackEndpointStateEnabled),
	})
	signer := v4.NewSigner(func(s *v4.SignerOptions) { s.DisableURIPathEscaping = true })
	return &client{options: o, signer: signer, bucket: endpoint.URI}, err
}

// request is for an object, or with a query for the bucket.
type request struct {
	method, key string
	query       url.Values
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

// send makes one try. It calls progress whenever some of the answer has come.
func (c *client) send(ctx context.Context, r request, progress func()) answer {
	target := c.bucket
	target.Path = strings.TrimSuffix(target.Path, "/") + "/" + r.key
	target.RawPath = httpbinding.EscapePath(target.Path, false)
	target.RawQuery = r.query.Encode()
	req := (&http.Request{Method: r.method, URL: &target, Header: r.header(), ContentLength: int64(len(r.body))}).WithContext(ctx)
	if len(r.body) > 0 {
		req.Body = io.NopCloser(bytes.NewReader(r.body))
	}
	if err := c.sign(ctx, req, r.body); err != nil {
		// The SDK has made tries of its own to get credentials.
		return answer{status: http.StatusUnauthorized, err: err}
	}
	resp, err := c.options.HTTPClient.Do(req)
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
	if a.code == skewed {
		if date, err := http.ParseTime(resp.Header.Get("Date")); err == nil {
			c.skew.Store(int64(time.Until(date)))
		}
	}
	return a
}

// skewed is S3's code for a signature whose date is too far from the server's.
const skewed = "RequestTimeTooSkewed"

func (c *client) sign(ctx context.Context, req *http.Request, body []byte) error {
	if c.options.Credentials == nil {
		return errors.New("there are no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	credentials, err := c.options.Credentials.Retrieve(ctx)
	if err != nil {
		return err
	}
	sum := sha256.Sum256(body)
	hash := hex.EncodeToString(sum[:])
	req.Header.Set("X-Amz-Content-Sha256", hash)
	return c.signer.SignHTTP(ctx, credentials, req, hash, "s3", c.options.Region, time.Now().Add(time.Duration(c.skew.Load())))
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
