package cfapi

import (
	"cmp"
	"encoding/json"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

func (a *api) routeWorkflows() {
	const all, one = account + "/workflows", account + "/workflows/{id}"
	with := func(handle resourceHandler) handler { return withResource(catalog.KindWorkflow, handle) }
	a.route("GET "+all, rest.ReadWorkers, listing(catalog.KindWorkflow, viewWorkflow))
	a.route("GET "+one, rest.ReadWorkers, with(viewing(viewWorkflow)))
	a.route("GET "+one+"/versions", rest.ReadWorkers, with(func(c *call, r *catalog.Resource) (any, error) {
		return page(c, []workflowVersionView{viewWorkflowVersion(r)}), nil
	}))
	a.route("PUT "+one, rest.WriteWorkers, a.putWorkflow)
	a.route("DELETE "+one, rest.WriteWorkers, with(func(c *call, r *catalog.Resource) (any, error) {
		if err := a.Deploys.DropWorkflow(c.Ctx, r, c.author()); err != nil {
			return nil, err
		}
		return a.remove(c, r)
	}))
}

type workflowView struct {
	ID     string `json:"id"`
	Name   string `json:"name"`
	Class  string `json:"class_name"`
	Script string `json:"script_name"`
	timestamps
}

func viewWorkflow(_ *call, r *catalog.Resource) workflowView {
	return workflowView{
		ID:         r.ID,
		Name:       r.Name,
		Class:      r.Class,
		Script:     catalog.WorkerKey(r.Owner).Name(),
		timestamps: timestamps{r.Created, r.Modified},
	}
}

type workflowVersionView struct {
	ID       string `json:"id"`
	Workflow string `json:"workflow_id"`
	Class    string `json:"class_name"`
	timestamps
}

// viewWorkflowVersion shows a Workflow's only version. All of its instances run the code that is live.
func viewWorkflowVersion(r *catalog.Resource) workflowVersionView {
	return workflowVersionView{ID: r.ID, Workflow: r.ID, Class: r.Class, timestamps: timestamps{r.Created, r.Modified}}
}

// takeWorkflowSettings returns them in the form of workerd's engine, or nil for its defaults.
func takeWorkflowSettings(fields fieldSet) (json.RawMessage, error) {
	var limits, kept fieldSet
	var settings struct {
		Steps     int `json:"steps,omitempty"`
		Retention struct {
			Success any `json:"success,omitempty"`
			Error   any `json:"error,omitempty"`
		} `json:"retention,omitzero"`
	}
	err := cmp.Or(fields.take("limits", &limits), limits.take("steps", &settings.Steps),
		limits.refuseRest("workflows.limits."),
		fields.take("default_retention", &kept), kept.take("success_retention", &settings.Retention.Success),
		kept.take("error_retention", &settings.Retention.Error), kept.refuseRest("workflows.default_retention."),
		fields.refuseRest("workflows."))
	if text, _ := json.Marshal(settings); string(text) != "{}" {
		return text, err
	}
	return nil, err
}

// putWorkflow follows the upload.
func (a *api) putWorkflow(c *call) (any, error) {
	var fields fieldSet
	var script string
	wanted := catalog.Workflow{Name: c.PathValue("id")}
	err := c.Decode(&fields)
	if err = cmp.Or(err, fields.take("script_name", &script), fields.take("class_name", &wanted.Class)); err != nil {
		return nil, err
	}
	if wanted.Settings, err = takeWorkflowSettings(fields); err != nil {
		return nil, err
	}
	if err := a.Deploys.SetWorkflow(c.Ctx, catalog.KeyOf(c.Token.Account, script), c.author(), wanted); err != nil {
		return nil, err
	}
	c.Refresh()
	return viewWorkflow(c, c.Snapshot.Named(c.Token.Account, catalog.KindWorkflow, "", wanted.Name)), nil
}
