// Package s3api serves R2's S3 API, and the objects of public buckets. It works on the store
// through package r2, and so sees what an R2 binding sees.
package s3api

import (
	"cmp"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/httpx/h1"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/state/r2"
	"github.com/hearth-workers/hearth/internal/state/s3front"
	"github.com/hearth-workers/hearth/internal/state/values"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
)

// Config is what a Server is made from.
type Config struct {
	Catalog *catalog.Catalog
	Buckets *r2.Buckets
	Usage   *usage.Log
	Log     *slog.Logger
}

// Server answers R2's S3 API.
type Server struct {
	Config
	// origin serves public objects to the cache, which reaches it by toOrigin.
	origin   *h1.Server
	toOrigin *relay.Client
}

// New returns a server. Close it.
func New(config Config) *Server {
	s := &Server{Config: config}
	s.openOrigin()
	return s
}

func refuse(status int, code, format string, args ...any) error {
	return values.Refusal(status, code, format, args...)
}

func (s *Server) writeError(w http.ResponseWriter, r *http.Request, err error) {
	s3front.WriteFailure(w, values.Explain(r.Context(), err, s.Log))
}

// call is a request.
type call struct {
	*http.Request
	w        http.ResponseWriter
	query    url.Values
	snapshot *catalog.Snapshot
	// account, bucketName and key are what it is for. Any of them may be empty.
	account, bucketName, key string

	// The rest is set once it has been allowed.
	signature *signature
	token     *catalog.StoredToken
	bucket    *catalog.Resource
	objects   r2.Bucket
}

func (c *call) reply(root string, value any) error {
	s3front.WriteXML(c.w, http.StatusOK, root, value)
	return nil
}

func (c *call) noContent() error {
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}

// Serve answers a request to the cluster's host for R2, or to a name below that. subdomain is then
// <bucket>, <account's ID> or <bucket>.<account's ID>.
func (s *Server) Serve(w http.ResponseWriter, r *http.Request, subdomain string) {
	c := &call{Request: r, w: w, query: r.URL.Query(), snapshot: s.Catalog.Snapshot()}
	c.bucketName, c.account, _ = strings.Cut(subdomain, ".")
	if c.account == "" && c.snapshot.Accounts.Get(subdomain) != nil {
		c.account = subdomain
		c.bucketName = ""
	}
	c.key = strings.TrimPrefix(r.URL.Path, "/")
	if c.bucketName == "" {
		c.bucketName, c.key, _ = strings.Cut(c.key, "/")
	}
	if err := s.serve(c); err != nil {
		s.writeError(w, r, err)
	}
}

// open gives a call its bucket's objects, and counts it as an operation.
func (s *Server) open(c *call) {
	c.objects = s.Buckets.Of(c.bucket)
	s.Usage.Add(c.bucket.Meter(), usage.Operation(catalog.KindR2, c.Method))
}

func (s *Server) serve(c *call) (err error) {
	c.signature, err = parseSignature(c.Request, c.query)
	if err == nil {
		c.token = c.snapshot.ValidToken(c.signature.accessKey, time.Now())
	}
	if c.token != nil {
		c.account = cmp.Or(c.account, c.token.Account)
	}
	// A browser asks first with no signature, and must be able to read a refusal.
	c.bucket = c.snapshot.Named(cmp.Or(c.account, c.snapshot.FirstAccount()), catalog.KindR2, "", c.bucketName)
	if s.AnswerCORS(c.w, c.Request, c.bucket) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := s.authorize(c); err != nil {
		return err
	}
	if c.snapshot.IsBeingRestored(c.account) {
		return r2.ErrBeingRestored
	}
	if err := c.refuseUnsupported(); err != nil {
		return err
	}
	switch {
	case c.bucketName == "" && c.Method == http.MethodGet:
		return listBuckets(c)
	case c.key == "" && c.Method == http.MethodPut:
		return s.createBucket(c)
	case c.bucket == nil:
		return errNoBucket
	}
	s.open(c)
	if c.key == "" {
		return s.serveBucket(c)
	}
	return s.serveObject(c)
}

var errNoBucket = refuse(http.StatusNotFound, "NoSuchBucket", "The account has no such bucket.")

func (s *Server) authorize(c *call) error {
	if c.token == nil {
		return refuse(http.StatusForbidden, "InvalidAccessKeyId", "The access key is no API token's ID, or that token has expired.")
	}
	secret, err := s.Catalog.SigningKey(c.token)
	if err != nil {
		return refuse(http.StatusForbidden, "InvalidAccessKeyId", "The token's secret key was lost with an earlier cluster key. Make a new token.")
	}
	if err := c.signature.verify(c.Request, c.query, secret, time.Now()); err != nil {
		return err
	}
	writes := c.Method != http.MethodGet && c.Method != http.MethodHead
	switch {
	case c.snapshot.Accounts.Get(c.account) == nil || c.account != c.token.Account && !c.token.Operator:
		return refuse(http.StatusForbidden, "AccessDenied", "The access key is another account's.")
	case c.snapshot.IsAccountSuspended(c.account) && !c.token.Operator:
		return refuse(http.StatusForbidden, "AccountProblem", "The account is suspended. Ask the operator to resume it.")
	case !c.token.Allows("storage", writes):
		return refuse(http.StatusForbidden, "AccessDenied", "This needs an API token with the scope storage.")
	}
	// A presigned URL has in its query what would be headers. SDKs put the checksum of an empty body there.
	for name, values := range c.query {
		name = http.CanonicalHeaderKey(name)
		if isS3Header(name) && !slices.Contains(signatureParameters, name) && !strings.Contains(name, "-Checksum-") {
			c.Header[name] = values
		}
	}
	return nil
}

var errMethod = refuse(http.StatusMethodNotAllowed, "MethodNotAllowed", "The method is not allowed here.")

func (s *Server) serveBucket(c *call) error {
	switch {
	case c.Method == http.MethodHead:
		c.w.WriteHeader(http.StatusOK)
		return nil
	case c.Method == http.MethodDelete:
		return s.deleteBucket(c)
	case c.Method == http.MethodPost && c.query.Has("delete"):
		return s.deleteObjects(c)
	case c.Method != http.MethodGet:
		return errMethod
	case c.query.Has("location"):
		return c.reply("LocationConstraint", "auto")
	case c.query.Has("uploads"):
		return listUploads(c)
	}
	return listObjects(c)
}

func (s *Server) serveObject(c *call) error {
	if err := r2.CheckKey(c.key); err != nil {
		return err
	}
	switch {
	case c.Method == http.MethodPost && c.query.Has("uploads"):
		return beginUpload(c)
	case c.query.Has("uploadId"):
		return s.serveUpload(c)
	case c.Method == http.MethodGet || c.Method == http.MethodHead:
		return getObject(c)
	case c.Method == http.MethodPut && c.Header.Get(copySourceHeader) != "":
		return s.copyObject(c)
	case c.Method == http.MethodPut:
		return putObject(c)
	case c.Method == http.MethodDelete:
		return deleteObject(c)
	}
	return errMethod
}
