package cfapi

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/rest"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/state/r2"
	"github.com/hearth-workers/hearth/internal/state/r2binding"
	"github.com/hearth-workers/hearth/internal/state/values"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
)

func (a *api) routeR2() {
	const all, one = account + "/r2/buckets", account + "/r2/buckets/{id}"
	with := func(handle resourceHandler) handler { return withResource(catalog.KindR2, handle) }
	a.route("GET "+all, rest.ReadStorage, listBuckets)
	a.route("POST "+all, rest.WriteStorage, creating(a, catalog.KindR2, "name", viewBucket))
	a.route("GET "+one, rest.ReadStorage, with(viewing(viewBucket)))
	a.route("DELETE "+one, rest.WriteStorage, with(a.deleteBucket))
	// Only the storage class can be changed, which is a matter of price.
	a.route("PATCH "+one, rest.WriteStorage, with(viewing(viewBucket)))
	a.route("DELETE "+one+"/objects", rest.WriteStorage, with(a.deleteObjects))
	a.route("GET "+one+"/objects", rest.ReadStorage, with(a.listObjects))
	a.route("GET "+one+"/objects/{key...}", rest.ReadStorage, with(a.getObject))
	a.server.RouteOpaque("PUT "+one+"/objects/{key...}", rest.WriteStorage, func(checked *rest.Call) (any, error) {
		return with(a.putObject)(&call{Call: checked})
	})
	a.route("DELETE "+one+"/objects/{key...}", rest.WriteStorage, with(func(c *call, r *catalog.Resource) (any, error) {
		key := c.PathValue("key")
		return deletedObjectView{key}, a.bucketError(c, a.objectsOf(c, r).Delete(c.Ctx, key, layout.Condition{}))
	}))
}

// bucketError returns the API's form of an error of a bucket's objects, or nil for nil.
func (a *api) bucketError(c *call, err error) error {
	if err == nil {
		return nil
	}
	failure := values.Explain(c.Ctx, err, a.Log)
	return apierror.New(failure.Status, r2binding.Code(failure), "%s", failure.Message)
}

type bucketView struct {
	Name         string    `json:"name"`
	Created      time.Time `json:"creation_date"`
	StorageClass string    `json:"storage_class"`
}

func viewBucket(_ *call, r *catalog.Resource) bucketView {
	return bucketView{Name: r.Name, Created: r.Created, StorageClass: "Standard"}
}

type bucketsView struct {
	Buckets []bucketView `json:"buckets"`
}

// listBuckets puts all that match on one page, by name.
func listBuckets(c *call) (any, error) {
	query := c.URL.Query()
	found := slices.DeleteFunc(views(c, catalog.KindR2, "", viewBucket), func(b bucketView) bool {
		return !strings.Contains(b.Name, query.Get("name_contains")) || b.Name <= query.Get("start_after")
	})
	if query.Get("direction") == "desc" {
		slices.Reverse(found)
	}
	return bucketsView{found}, refuseJurisdiction(c)
}

type objectView struct {
	Key  string `json:"key"`
	ETag string `json:"etag"`
	Size int64  `json:"size,string"`
}

type deletedObjectView struct {
	Key string `json:"key"`
}

func (a *api) deleteBucket(c *call, r *catalog.Resource) (any, error) {
	empty, err := a.Buckets.Of(r).IsEmpty(c.Ctx)
	if err != nil {
		return nil, a.bucketError(c, err)
	}
	if !empty {
		return nil, apierror.New(http.StatusConflict, apierror.CodeNotEmpty,
			"the bucket %q is not empty. Delete its objects first", r.Name)
	}
	return a.discard(c, r)
}

func (a *api) deleteObjects(c *call, r *catalog.Resource) (any, error) {
	var keys []string
	if err := c.Decode(&keys); err != nil {
		return nil, err
	}
	if err := catalog.Between("the number of keys", len(keys), 1, r2.MaxDeletes); err != nil {
		return nil, err
	}
	return rest.Empty{}, a.bucketError(c, a.objectsOf(c, r).DeleteAll(c.Ctx, keys))
}

func (a *api) putObject(c *call, r *catalog.Resource) (any, error) {
	if c.ContentLength < 0 {
		return nil, apierror.New(http.StatusLengthRequired, apierror.CodeInvalid, "an object needs a Content-Length")
	}
	key := c.PathValue("key")
	metadata := layout.Metadata{StorageClass: c.Header.Get("Cf-R2-Storage-Class")}
	metadata.HTTP.Read(c.Header)
	record, err := a.objectsOf(c, r).Put(c.Ctx, key, values.Content{Body: c.Body, Size: c.ContentLength}, metadata, layout.Condition{})
	if err != nil {
		return nil, a.bucketError(c, err)
	}
	return objectView{Key: key, ETag: strings.Trim(record.ETag, `"`), Size: record.Size}, nil
}

func (a *api) getObject(c *call, r *catalog.Resource) (any, error) {
	if c.PathValue("key") == "" {
		return a.listObjects(c, r)
	}
	objects := a.objectsOf(c, r)
	record, err := objects.Head(c.Ctx, c.PathValue("key"))
	if err != nil {
		return nil, a.bucketError(c, err)
	}
	header := http.Header{}
	record.Metadata().HTTP.Write(header)
	// A client would undo the encoding, and save other bytes than the object's.
	header.Del("Content-Encoding")
	body := objects.Open(c.Ctx, record, 0, record.Size)
	return rest.Download{Header: header, Body: body, Close: func() { _ = body.Close() }, Size: record.Size}, nil
}

// objectsOf returns a bucket for one operation, which it counts.
func (a *api) objectsOf(c *call, r *catalog.Resource) r2.Bucket {
	a.Usage.Add(r.Meter(), usage.Operation(r.Kind, c.Method))
	return a.Buckets.Of(r)
}
