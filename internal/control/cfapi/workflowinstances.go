package cfapi

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/deploy"
	"github.com/hearth-workers/hearth/internal/control/rest"
	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

const (
	defaultInstancesListed = 25
	maxInstancesListed     = 100
	// maxInstancesRead bounds those that one page of a filtered list looks at. Each is an object that must wake.
	maxInstancesRead = 200
)

func (a *api) routeWorkflowInstances() {
	const all, one = account + "/workflows/{id}/instances", account + "/workflows/{id}/instances/{instance}"
	with := func(handle resourceHandler) handler { return withResource(catalog.KindWorkflow, handle) }
	a.route("GET "+all, rest.ReadWorkers, with(a.listInstances))
	a.route("GET "+all+"/{$}", rest.ReadWorkers, with(a.listInstances))
	a.route("POST "+all, rest.WriteWorkers, with(a.createInstance))
	a.route("POST "+all+"/batch", rest.WriteWorkers, with(a.createInstances))
	a.route("POST "+all+"/batch/delete", rest.WriteWorkers, with(a.deleteInstances))
	a.route("PUT "+all+"/terminate", rest.WriteWorkers, with(a.terminateInstances))
	a.route("GET "+one, rest.ReadWorkers, with(a.getInstance))
	a.route("PATCH "+one+"/status", rest.WriteWorkers, with(a.changeInstance))
	a.route("POST "+one+"/events/{type}", rest.WriteWorkers, with(a.sendEvent))
}

// manage calls a method of runtime/workerd/js/workflows.ts in the Workflow's Worker, and reads its result into out.
func (a *api) manage(ctx context.Context, r *catalog.Resource, out any, method string, args ...any) error {
	if !deploy.WorkflowInUse(a.Catalog.Snapshot(), r) {
		return apierror.Invalid("no Worker is deployed with the Workflow %q. Deploy one first", r.Name)
	}
	body, _ := json.Marshal(args)
	entry := invocation.Entry{Event: invocation.EventHosted, Entrypoint: workerd.WorkflowManager + r.Name}
	resp, err := a.ask(ctx, r, entry, storageRequest(http.MethodPost, "/"+method, body))
	if err != nil {
		failure := apierror.Of(err)
		switch {
		case failure.Status != http.StatusInternalServerError:
		case strings.Contains(failure.Message, "instance.not_found"):
			return apierror.NotFound("the Workflow %q has no such instance", r.Name)
		case strings.Contains(failure.Message, "instance.already_exists"):
			return apierror.New(http.StatusConflict, apierror.CodeTaken, "%s", failure.Message)
		case strings.Contains(failure.Message, "(instance.") || strings.Contains(failure.Message, "WorkflowError"):
			return apierror.Invalid("%s", failure.Message)
		}
		return err
	}
	defer resp.Close()
	if out == nil {
		out = new(json.RawMessage)
	}
	// Worker code shares the isolate that answers, so the answer can be anything.
	return rest.ReadJSON(resp, maxBulkBody, "the Workflow's answer", out)
}

// newInstance is in the form of workerd's engine.
type newInstance struct {
	ID        string          `json:"id,omitempty"`
	Params    json.RawMessage `json:"params,omitempty"`
	Retention struct {
		Success any `json:"successRetention,omitempty"`
		Error   any `json:"errorRetention,omitempty"`
	} `json:"retention,omitzero"`
}

func takeInstance(fields fieldSet) (in newInstance, err error) {
	var kept fieldSet
	fields.skip("location_hint")
	err = cmp.Or(
		fields.take("instance_id", &in.ID),
		fields.take("params", &in.Params),
		fields.take("instance_retention", &kept),
		kept.take("success_retention", &in.Retention.Success),
		kept.take("error_retention", &in.Retention.Error),
		kept.refuseRest("instance_retention."),
		fields.refuseRest(""),
	)
	// Wrangler sends the params as they are, and the SDKs as text that has them as JSON.
	var text string
	if json.Unmarshal(in.Params, &text) == nil && json.Valid([]byte(text)) {
		in.Params = json.RawMessage(text)
	}
	return in, err
}

type instanceView struct {
	ID       string    `json:"id"`
	Status   string    `json:"status"`
	Created  time.Time `json:"created_on,omitzero"`
	Modified time.Time `json:"modified_on,omitzero"`
	Workflow string    `json:"workflow_id"`
	Version  string    `json:"version_id"`
}

func (view *instanceView) belongTo(r *catalog.Resource) {
	view.Workflow = r.ID
	view.Version = viewWorkflowVersion(r).ID
}

func (a *api) createInstance(c *call, r *catalog.Resource) (any, error) {
	var fields fieldSet
	if err := c.Decode(&fields); err != nil {
		return nil, err
	}
	in, err := takeInstance(fields)
	if err != nil {
		return nil, err
	}
	view := instanceView{Status: "queued"}
	err = a.manage(c.Ctx, r, &view, "create", in)
	view.belongTo(r)
	return view, err
}

func (a *api) createInstances(c *call, r *catalog.Resource) (_ any, err error) {
	var given []fieldSet
	if err := c.Decode(&given); err != nil {
		return nil, err
	}
	instances := make([]newInstance, len(given))
	for i, fields := range given {
		if instances[i], err = takeInstance(fields); err != nil {
			return nil, err
		}
	}
	var made struct{ Created []instanceView }
	err = a.manage(c.Ctx, r, &made, "createBatch", object{"instances": instances})
	for i := range made.Created {
		made.Created[i].Status = "queued"
		made.Created[i].belongTo(r)
	}
	return rest.List(made.Created), err
}

func (a *api) deleteInstances(c *call, r *catalog.Resource) (any, error) {
	var batch, result json.RawMessage
	if err := c.Decode(&batch); err != nil {
		return nil, err
	}
	err := a.manage(c.Ctx, r, &result, "deleteBatch", batch)
	return result, err
}

// instanceObjects returns the IDs of the objects that may be a Workflow's instances, newest first.
func (a *api) instanceObjects(ctx context.Context, r *catalog.Resource) (ids []string, err error) {
	var all []storedObject
	for stored, err := range a.storedObjects(ctx, r, "") {
		if err != nil {
			return nil, err
		}
		all = append(all, stored)
	}
	slices.SortStableFunc(all, func(a, b storedObject) int { return b.since.Compare(a.since) })
	for _, stored := range all {
		ids = append(ids, stored.id)
	}
	return ids, nil
}

// instanceFilter returns the test for a list's status, date_start and date_end.
func instanceFilter(query url.Values) (func(instanceView) bool, error) {
	var start, end time.Time
	for name, into := range map[string]*time.Time{"date_start": &start, "date_end": &end} {
		if text := query.Get(name); text != "" && into.UnmarshalText([]byte(text)) != nil {
			return nil, apierror.Invalid("%s must be a time such as 2026-01-31T12:00:00Z", name)
		}
	}
	return func(view instanceView) bool {
		inTime := !view.Created.Before(start) && (end.IsZero() || !view.Created.After(end))
		return inTime && matches(query, "status", view.Status)
	}, nil
}

func (a *api) listInstances(c *call, r *catalog.Resource) (any, error) {
	query := c.URL.Query()
	size, sizeErr := wholeNumber(query, "per_page", defaultInstancesListed, maxInstancesListed)
	number, numberErr := wholeNumber(query, "page", 1, math.MaxInt32)
	// A cursor counts the objects before its page.
	first, cursorErr := wholeNumber(query, "cursor", (number-1)*size, math.MaxInt32)
	wanted, filterErr := instanceFilter(query)
	if err := cmp.Or(sizeErr, numberErr, cursorErr, filterErr); err != nil {
		return nil, err
	}
	ids, err := a.instanceObjects(c.Ctx, r)
	if err != nil {
		return nil, err
	}
	oldestFirst := query.Get("direction") == "asc"
	if oldestFirst {
		slices.Reverse(ids)
	}
	// Numbered pages must not overlap, so they do not read on to make up for what is filtered out.
	most := maxInstancesRead
	if query.Has("page") {
		most = size
	}
	views := []instanceView{}
	next := first
	for end := min(len(ids), first+most); next < end && len(views) < size; {
		batch := ids[next:min(end, next+size-len(views))]
		next += len(batch)
		var found []instanceView
		if err := a.manage(c.Ctx, r, &found, "summaries", batch); err != nil {
			return nil, err
		}
		for _, view := range found {
			view.belongTo(r)
			if wanted(view) {
				views = append(views, view)
			}
		}
	}
	slices.SortFunc(views, func(a, b instanceView) int { return b.Created.Compare(a.Created) })
	if oldestFirst {
		slices.Reverse(views)
	}
	info := cursorInfo{Count: len(views)}
	if next < len(ids) {
		info.Cursor = strconv.Itoa(next)
	}
	return rest.Page{Items: views, Info: info}, nil
}

type statusView struct {
	Status    string    `json:"status"`
	Timestamp time.Time `json:"timestamp"`
}

// terminateInstances ends all that are not over, or with ?status= those of them that have it.
func (a *api) terminateInstances(c *call, r *catalog.Resource) (any, error) {
	ids, err := a.instanceObjects(c.Ctx, r)
	if err != nil {
		return nil, err
	}
	for batch := range slices.Chunk(ids, defaultInstancesListed) {
		if err := a.manage(c.Ctx, r, nil, "terminateAll", batch, c.URL.Query().Get("status")); err != nil {
			return nil, err
		}
	}
	return statusView{Status: "ok", Timestamp: time.Now().UTC()}, nil
}

func (a *api) getInstance(c *call, r *catalog.Resource) (any, error) {
	view := object{"versionId": viewWorkflowVersion(r).ID}
	err := a.manage(c.Ctx, r, &view, "describe", c.PathValue("instance"))
	return view, err
}

func (a *api) changeInstance(c *call, r *catalog.Resource) (any, error) {
	var fields fieldSet
	var change string
	var options struct {
		Rollback bool            `json:"rollback,omitempty"`
		From     json.RawMessage `json:"from,omitempty"`
	}
	err := cmp.Or(
		c.Decode(&fields),
		fields.take("status", &change),
		fields.take("rollback", &options.Rollback),
		fields.take("from", &options.From),
		fields.refuseRest(""),
	)
	if err != nil {
		return nil, err
	}
	if !slices.Contains([]string{"pause", "resume", "terminate", "restart"}, change) {
		return nil, apierror.Invalid(`the status is "pause", "resume", "terminate" or "restart", not %.100q`, change)
	}
	if err := a.manage(c.Ctx, r, nil, change, c.PathValue("instance"), options); err != nil {
		return nil, err
	}
	view := statusView{Timestamp: time.Now().UTC()}
	err = a.manage(c.Ctx, r, &view, "status", c.PathValue("instance"))
	return view, err
}

func (a *api) sendEvent(c *call, r *catalog.Resource) (any, error) {
	payload := json.RawMessage("{}")
	if c.ContentLength != 0 {
		if err := c.Decode(&payload); err != nil {
			return nil, err
		}
	}
	event := object{"type": c.PathValue("type"), "payload": payload}
	return rest.Empty{}, a.manage(c.Ctx, r, nil, "sendEvent", c.PathValue("instance"), event)
}
