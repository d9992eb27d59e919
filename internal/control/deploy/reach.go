package deploy

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
)

// checkReach holds a token that is for some Workers to the bindings that the Worker has, and to those
// that the token could use itself. Otherwise a deploy would open the whole account to it.
func (s *Service) checkReach(ctx context.Context, snapshot *catalog.Snapshot, by Author, m *catalog.Manifest) error {
	if !by.Reach.IsLimited() {
		return nil
	}
	granted, err := s.currentBindings(ctx, snapshot, m.Worker)
	if err != nil {
		return err
	}
	for _, b := range m.Bindings {
		isGranted := slices.ContainsFunc(granted, func(other catalog.Binding) bool { return leadsToSame(b, other) })
		if need := unmetNeed(snapshot, by.Reach, m, b); need != "" && !isGranted {
			return OutOfReach(fmt.Sprintf("the binding %q", b.Name), need)
		}
	}
	// A Workflow that its Worker has dropped keeps its runs, for the next Worker that takes its name.
	for _, workflow := range m.Workflows {
		r := snapshot.Named(m.Worker.Account(), catalog.KindWorkflow, "", workflow.Name)
		if need := needForOwner(snapshot, by.Reach, m, r); need != "" {
			return OutOfReach(fmt.Sprintf("the Workflow %q", workflow.Name), need)
		}
	}
	return nil
}

// currentBindings returns those of a Worker's latest and live versions.
func (s *Service) currentBindings(ctx context.Context, snapshot *catalog.Snapshot, key catalog.WorkerKey) ([]catalog.Binding, error) {
	w := snapshot.Workers.Get(string(key))
	// The versions of remote sessions are anyone's.
	if w == nil || key == catalog.SessionsOf(key.Account()) {
		return nil, nil
	}
	manifests, err := s.config.Catalog.CurrentManifests(ctx, w)
	var bindings []catalog.Binding
	for _, m := range manifests {
		bindings = append(bindings, m.Bindings...)
	}
	return bindings, err
}

// leadsToSame compares props too, as a callee trusts those to say what its caller may do.
func leadsToSame(a, b catalog.Binding) bool {
	if a.Type != b.Type || a.Target == nil || b.Target == nil {
		return false
	}
	x := a.Target
	y := b.Target
	return x.ID == y.ID && x.Service == y.Service && x.Entrypoint == y.Entrypoint &&
		slices.Equal(x.Params, y.Params) && bytes.Equal(x.Props, y.Props)
}

// unmetNeed says what a token lacks to add a binding, or returns "" if it may.
func unmetNeed(snapshot *catalog.Snapshot, reach catalog.Reach, m *catalog.Manifest, b catalog.Binding) string {
	account := m.Worker.Account()
	switch {
	case b.Target == nil, b.Type == catalog.BindAssets, b.Type == catalog.BindLoader:
		return ""
	case b.Type == catalog.BindDispatch:
		return "is for all Workers"
	case b.Type == catalog.BindService:
		if !reach.Reaches("", b.Target.Service) {
			return needsWorker(b.Target.Service)
		}
		return ""
	case b.Type == catalog.BindObjects:
		return needForOwner(snapshot, reach, m, snapshot.Resource(account, catalog.KindClass, b.Target.ID))
	case b.Type == catalog.BindWorkflow:
		return needForOwner(snapshot, reach, m, snapshot.Named(account, catalog.KindWorkflow, "", b.Target.ID))
	case !reach.Allows("storage", true):
		return `has the scope "storage"`
	}
	return ""
}

// needForOwner is unmetNeed for a class or a Workflow, which is nil if the version is about to make it.
func needForOwner(snapshot *catalog.Snapshot, reach catalog.Reach, m *catalog.Manifest, r *catalog.Resource) string {
	if r == nil || r.Owner == string(m.Worker) {
		return ""
	}
	if owner := catalog.WorkerKey(r.Owner); !snapshot.Reaches(reach, owner) {
		return needsWorker(owner.Name())
	}
	return ""
}

func needsWorker(name string) string { return fmt.Sprintf("is for the Worker %q too", name) }

// OutOfReach refuses what a token for some Workers may not add. need ends the phrase "a token that".
func OutOfReach(what, need string) error {
	return apierror.New(http.StatusForbidden, apierror.CodeValidation,
		"%s is new, and the API token is only for some Workers. Add it with a token that %s; later deploys can keep it", what, need)
}
