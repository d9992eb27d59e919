package cfapi

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/resources"
	"github.com/hearth-workers/hearth/internal/control/rest"
	"github.com/hearth-workers/hearth/internal/state/values"
)

// Wrangler asks Cloudflare's GraphQL API for the figures of `r2 bucket info` and `d1 info`, and shows
// zeros for any that the answer lacks. Hearth has no GraphQL, and knows those two queries by name.

func (a *api) routeMetrics() {
	a.route("POST "+apitypes.Prefix+"/graphql", rest.ReadStorage, a.answerMetrics)
}

type object = map[string]any

func (a *api) answerMetrics(c *call) (_ any, err error) {
	var query struct {
		OperationName string
		Variables     struct {
			AccountTag string
			Filter     struct{ BucketName string }
		}
	}
	if err := c.Decode(&query); err != nil {
		return nil, err
	}
	if query.Variables.AccountTag != c.Token.Account && !c.Token.Operator {
		return nil, rest.Forbidden("the API token is for account %s", c.Token.Account)
	}
	var groups object
	switch query.OperationName {
	case "getR2StorageMetrics":
		groups, err = a.bucketMetrics(c, query.Variables.AccountTag, query.Variables.Filter.BucketName)
	case "getD1MetricsOverviewQuery":
		// Wrangler adds each of these to its 0, and shows the result.
		const unknown = " (not counted)"
		sum := object{"readQueries": unknown, "writeQueries": unknown, "rowsRead": unknown, "rowsWritten": unknown}
		groups = object{"d1AnalyticsAdaptiveGroups": []object{{"sum": sum}}}
	default:
		return nil, apierror.New(http.StatusNotImplemented, apierror.CodeNoRoute,
			"Hearth has no GraphQL API. See `hearth account usage`, and the metrics in docs/watching.md")
	}
	header := http.Header{"Content-Type": {"application/json"}}
	if err != nil {
		// Wrangler would take an error in JSON for an empty bucket. It shows one that is not.
		header.Set("Content-Type", "text/plain")
		return rest.Download{Header: header, Body: strings.NewReader("No figures: " + err.Error())}, nil
	}
	body, err := json.Marshal(object{"data": object{"viewer": object{"accounts": []object{groups}}}})
	return rest.Download{Header: header, Body: bytes.NewReader(body)}, err
}

// bucketMetrics lists the whole bucket, since nothing keeps count.
func (a *api) bucketMetrics(c *call, account, bucket string) (object, error) {
	r, err := resources.Find(c.Snapshot, account, catalog.KindR2, bucket)
	if err != nil {
		return nil, err
	}
	var count, size int64
	for query := (values.Query{Limit: maxObjectsListed}); ; {
		found, err := a.Buckets.Of(r).List(c.Ctx, query)
		if err != nil {
			return nil, a.bucketError(c, err)
		}
		for _, listed := range found.Objects {
			count++
			size += listed.Size
		}
		if found.Token == "" {
			break
		}
		query.Token = found.Token
	}
	return object{"r2StorageAdaptiveGroups": []object{{"max": object{"objectCount": count, "payloadSize": size}}}}, nil
}
