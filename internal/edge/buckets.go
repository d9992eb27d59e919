package edge

import (
	"net/http"
	"strings"

	"github.com/hearth-workers/hearth/internal/cache"
	"github.com/hearth-workers/hearth/internal/cache/origin"
	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
)

// Buckets serves R2 to those who are not Workers. *s3api.Server implements it.
type Buckets interface {
	// Serve answers a call of the S3 API. subdomain is what its host has before Config.R2Host.
	Serve(w http.ResponseWriter, r *http.Request, subdomain string)
	// AnswerCORS reports true if it has written the response.
	AnswerCORS(http.ResponseWriter, *http.Request, *catalog.Resource) bool
	// OriginURL is what the cache fetches a public bucket's objects from.
	OriginURL(*catalog.Resource) string
}

// isS3 reports whether a host is one of the S3 API's. Below the cluster's domain a Worker keeps its name.
// Elsewhere it does not, or any tenant could claim the zone, and get others' signed requests.
func (e *Edge) isS3(host string) bool {
	if !route.Within(host, e.R2Host) {
		return false
	}
	snapshot := e.Catalog.Snapshot()
	isWorkers := route.Within(host, e.Domain) && e.find(snapshot, host, func(p route.Pattern) bool { return p.Host == host }) != nil
	return !isWorkers && e.publicBucket(snapshot, host) == nil
}

func (e *Edge) serveS3(w http.ResponseWriter, v *visit) {
	if err := checkRequest(v.req); err != nil {
		fault.Write(w, err)
		return
	}
	e.Buckets.Serve(w, v.r, strings.TrimSuffix(strings.TrimSuffix(v.host, e.R2Host), "."))
}

// publicBucket returns the one that anyone can read at a host, or nil.
func (e *Edge) publicBucket(snapshot *catalog.Snapshot, host string) *catalog.Resource {
	return snapshot.BucketAt(host, e.R2Host)
}

// servePublic answers with a bucket's object, through the cache.
func (e *Edge) servePublic(v *visit, snapshot *catalog.Snapshot, bucket *catalog.Resource) error {
	if snapshot.IsAccountSuspended(bucket.Account) {
		return fault.Suspended
	}
	if e.Buckets.AnswerCORS(v.w, v.r, bucket) {
		return nil
	}
	ask := cache.NewAsk(snapshot, bucket.Account, snapshot.ZoneOf(v.host), v.scheme, v.host, v.req)
	ask.Origin = origin.Server{URL: e.Buckets.OriginURL(bucket), Trusted: true}
	// A hostname that is in no zone has nothing that could purge it.
	ask.Bypass = ask.Zone == ""
	v.req.Host = v.host
	e.Cache.Serve(v.r.Context(), v.w, &ask)
	return nil
}
