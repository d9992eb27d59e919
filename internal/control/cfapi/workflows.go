package cfapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"

	"github.com/hearth-workers/hearth/internal/catalog"
)

func (a *API) routeWorkflows() {
	const all, one = account + "/workflows", account + "/workflows/{id}"
	with := func(handle resourceHandler) handler { return withResource(catalog.KindWorkflow, handle) }
	a.route("GET "+all, listing(catalog.KindWorkflow, workflowView))
	a.route("GET "+one, with(viewing(workflowView)))
	a.route("PUT "+one, a.putWorkflow)
	a.route("DELETE "+one, with(func(c *call, r *catalog.Resource) (any, error) {
		if inUse(c.snapshot, r) {
			return nil, invalid("the Worker %q still has the Workflow. Remove it from wrangler's config, and deploy first", catalog.WorkerKey(r.Owner).Name())
		}
		return a.remove(c, r)
	}))
}

func inUse(s *catalog.Snapshot, r *catalog.Resource) bool {
	w := s.Workers.Get(r.Owner)
	return w != nil && slices.Contains(w.Classes, r.UniqueKey())
}

func workflowView(_ *call, r *catalog.Resource) object {
	return object{
		"id": r.ID, "name": r.Name, "class_name": r.Class, "script_name": catalog.WorkerKey(r.Owner).Name(),
		"created_on": r.Created, "modified_on": r.Modified,
	}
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
	err := cmp.Or(fields.take("limits", &limits), limits.take("steps", &settings.Steps), limits.refuseRest("workflows.limits."),
		fields.take("default_retention", &kept), kept.take("success_retention", &settings.Retention.Success),
		kept.take("error_retention", &settings.Retention.Error), kept.refuseRest("workflows.default_retention."), fields.refuseRest("workflows."))
	if text, _ := json.Marshal(settings); string(text) != "{}" {
		return text, err
	}
	return nil, err
}

// putWorkflow follows the upload. An instance reads its settings as it starts, so a change makes a version.
func (a *API) putWorkflow(c *call) (any, error) {
	var fields fieldSet
	var script string
	wanted := catalog.Workflow{Name: c.PathValue("id")}
	err := c.read(&fields)
	if err = cmp.Or(err, fields.take("script_name", &script), fields.take("class_name", &wanted.Class)); err != nil {
		return nil, err
	}
	if wanted.Settings, err = takeWorkflowSettings(fields); err != nil {
		return nil, err
	}
	key := catalog.KeyOf(c.token.Account, script)
	r := c.snapshot.Named(c.token.Account, catalog.KindWorkflow, "", wanted.Name)
	if r == nil || r.Owner != string(key) || r.Class != wanted.Class || !bytes.Equal(r.Settings, wanted.Settings) {
		if err := a.amend(c, key, "workflow", func(m *catalog.Manifest) {
			m.Workflows = append(slices.DeleteFunc(m.Workflows, func(w catalog.Workflow) bool { return w.Name == wanted.Name }), wanted)
		}); err != nil {
			return nil, err
		}
	}
	return workflowView(c, c.snapshot.Named(c.token.Account, catalog.KindWorkflow, "", wanted.Name)), nil
}

// planWorkflows gives a version those that its bindings name as its own.
func planWorkflows(c *call, m *catalog.Manifest) error {
	for _, b := range m.Bindings {
		if b.Type != catalog.BindWorkflow || b.Target.Service != "" && catalog.KeyOf(c.token.Account, b.Target.Service) != c.key() || m.Workflow(b.Target.ID) != nil {
			continue
		}
		workflow := catalog.Workflow{Name: b.Target.ID, Class: b.Target.Entrypoint}
		if r := c.snapshot.Named(c.token.Account, catalog.KindWorkflow, "", workflow.Name); r != nil {
			workflow.Settings = r.Settings
		}
		m.Workflows = append(m.Workflows, workflow)
	}
	for _, workflow := range m.Workflows {
		if c.namespace != nil {
			return rejected("a Worker in a dispatch namespace cannot have a Workflow of its own, as their names are the account's. Bind one with script_name")
		} else if err := checkName(catalog.KindWorkflow, workflow.Name); err != nil {
			return err
		}
	}
	return nil
}

// adoptWorkflows records a live version's. One that it has dropped keeps its instances until it is deleted.
func adoptWorkflows(tx *catalog.Tx, m *catalog.Manifest) error {
	account := m.Worker.Account()
	for _, workflow := range m.Workflows {
		r := catalog.Resource{Account: account, Kind: catalog.KindWorkflow, ID: catalog.NewID(), Name: workflow.Name}
		if old := tx.Named(account, catalog.KindWorkflow, "", workflow.Name); old != nil {
			if r = *old; r.Owner != string(m.Worker) && inUse(tx.Snapshot, old) {
				return rejected("the Workflow %q belongs to the Worker %q. Rename one, or deploy that Worker without it first", r.Name, catalog.WorkerKey(r.Owner).Name())
			}
		}
		r.Owner, r.Class, r.Settings = string(m.Worker), workflow.Class, workflow.Settings
		if err := tx.PutResource(&r); err != nil {
			return err
		}
	}
	return nil
}
