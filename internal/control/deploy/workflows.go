package deploy

import (
	"bytes"
	"context"
	"slices"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/resources"
)

// SetWorkflow gives a Worker's Workflow its class and settings. An instance reads those as it
// starts, so a change makes a new version.
func (s *Service) SetWorkflow(ctx context.Context, worker catalog.WorkerKey, by Author, wanted catalog.Workflow) error {
	r := s.config.Catalog.Snapshot().Named(worker.Account(), catalog.KindWorkflow, "", wanted.Name)
	if r != nil && r.Owner == string(worker) && r.Class == wanted.Class && bytes.Equal(r.Settings, wanted.Settings) {
		return nil
	}
	return s.amend(ctx, request{worker: worker, author: by, trigger: "workflow"}, func(m *catalog.Manifest) {
		m.Workflows = slices.DeleteFunc(m.Workflows, func(w catalog.Workflow) bool { return w.Name == wanted.Name })
		m.Workflows = append(m.Workflows, wanted)
	})
}

// DropWorkflow deploys a Workflow's Worker without that Workflow and its bindings to it, if it has them.
func (s *Service) DropWorkflow(ctx context.Context, r *catalog.Resource, by Author) error {
	if !WorkflowInUse(s.config.Catalog.Snapshot(), r) {
		return nil
	}
	return s.amend(ctx, request{worker: catalog.WorkerKey(r.Owner), author: by, trigger: "workflow"}, func(m *catalog.Manifest) {
		m.Workflows = slices.DeleteFunc(m.Workflows, func(w catalog.Workflow) bool { return w.Name == r.Name })
		m.Bindings = slices.DeleteFunc(m.Bindings, func(b catalog.Binding) bool {
			return b.Type == catalog.BindWorkflow && b.Target.ID == r.Name
		})
	})
}

// WorkflowInUse reports whether a Workflow's Worker is deployed with it.
func WorkflowInUse(s *catalog.Snapshot, r *catalog.Resource) bool {
	w := s.Workers.Get(r.Owner)
	return w != nil && slices.Contains(w.Classes, r.UniqueKey())
}

// planWorkflows gives a version the Workflows that its bindings name as its own.
func planWorkflows(snapshot *catalog.Snapshot, m *catalog.Manifest) error {
	account := m.Worker.Account()
	for _, b := range m.Bindings {
		if b.Type != catalog.BindWorkflow || m.Workflow(b.Target.ID) != nil {
			continue
		}
		if b.Target.Service != "" && catalog.KeyOf(account, b.Target.Service) != m.Worker {
			continue // It is another Worker's.
		}
		workflow := catalog.Workflow{Name: b.Target.ID, Class: b.Target.Entrypoint}
		if r := snapshot.Named(account, catalog.KindWorkflow, "", workflow.Name); r != nil {
			workflow.Settings = r.Settings
		}
		m.Workflows = append(m.Workflows, workflow)
	}
	if len(m.Workflows) > 0 && m.Worker.Namespace() != "" {
		return apierror.Rejected("a Worker in a dispatch namespace cannot have a Workflow of its own, " +
			"as their names are the account's. Bind one with script_name")
	}
	for _, workflow := range m.Workflows {
		if err := resources.CheckName(catalog.KindWorkflow, workflow.Name); err != nil {
			return err
		}
	}
	return nil
}

// recordWorkflows records a live version's. One that it has dropped keeps its runs until it is deleted.
func recordWorkflows(tx *catalog.Tx, m *catalog.Manifest) error {
	account := m.Worker.Account()
	for _, workflow := range m.Workflows {
		r := catalog.Resource{Account: account, Kind: catalog.KindWorkflow, ID: catalog.NewID(), Name: workflow.Name}
		if old := tx.Named(account, catalog.KindWorkflow, "", workflow.Name); old != nil {
			if old.Owner != string(m.Worker) && WorkflowInUse(tx.Snapshot, old) {
				return apierror.Rejected(
					"the Workflow %q belongs to the Worker %q. Rename one, or deploy that Worker without it first",
					old.Name, catalog.WorkerKey(old.Owner).Name())
			}
			r = *old
		}
		r.Owner = string(m.Worker)
		r.Class = workflow.Class
		r.Settings = workflow.Settings
		if err := tx.PutResource(&r); err != nil {
			return err
		}
	}
	return nil
}
