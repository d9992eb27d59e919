package deploy

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

// Upload is a bundle with all that came with it.
type Upload struct {
	// Manifest has the code, the runtime's settings, and the bindings with names where IDs will be.
	Manifest    catalog.Manifest
	Settings    Settings
	Annotations map[string]string
	// KeepBindings names the types of binding that carry over from the latest version.
	KeepBindings []string
	// Migrations is nil if there are none.
	Migrations *Migrations
	// Classes are those of the config's "exports", by name.
	Classes []DeclaredClass
	Assets  Assets
}

// Assets is what an upload says of its static files.
type Assets struct {
	// Index lists the files, if they were uploaded with it. Otherwise Keep takes those of the latest version.
	Index blob.ID
	Keep  bool
	// Config is in the form of workerd's asset service, or nil if none was given.
	Config json.RawMessage
	// Rewrites is set if Config may answer a URL with a file of another name.
	Rewrites bool
	// Alone is set if the upload has no code.
	Alone bool
}

// Upload makes a version from a bundle. With goLive it also gives that all the traffic.
func (s *Service) Upload(
	ctx context.Context, worker catalog.WorkerKey, by Author, u *Upload, goLive bool,
) (Published, error) {
	return s.publishInTurn(ctx, request{
		worker:      worker,
		author:      by,
		trigger:     "upload",
		annotations: u.Annotations,
		settings:    u.Settings,
		goLive:      goLive,
		build:       func(base basis) (catalog.Manifest, error) { return u.build(worker, base) },
	})
}

// Revision asks for a live version that is the latest one, but for some of its parts.
type Revision struct {
	Settings    Settings
	Annotations map[string]string
	// Edit gets the latest version as an upload. It runs again if another version is added first.
	Edit func(*Upload) error
}

// Revise makes the version.
func (s *Service) Revise(ctx context.Context, worker catalog.WorkerKey, by Author, r Revision) (Published, error) {
	build := func(base basis) (m catalog.Manifest, err error) {
		if _, err := base.snapshot.Worker(worker); err != nil {
			return m, err
		}
		if len(base.latest.Modules) > 0 && !base.latestIsDeployed() {
			return m, apierror.New(http.StatusBadRequest, apierror.CodeNotDeployed,
				"the latest version of the Worker is not the one deployed, and this change would deploy it. "+
					"Deploy it first, or upload a version")
		}
		u := &Upload{Manifest: *base.latest, Settings: r.Settings}
		u.Assets = Assets{Keep: true, Alone: base.latest.Assets != nil && base.latest.Assets.Alone}
		if err := r.Edit(u); err != nil {
			return m, err
		}
		return u.build(worker, base)
	}
	return s.publishInTurn(ctx, request{
		worker:      worker,
		author:      by,
		trigger:     "upload",
		annotations: r.Annotations,
		settings:    r.Settings,
		goLive:      true,
		build:       build,
	})
}

func (u *Upload) build(worker catalog.WorkerKey, base basis) (m catalog.Manifest, err error) {
	m = u.Manifest
	m.Worker = worker
	m.Workflows = slices.Clone(m.Workflows)
	if u.Settings.LogRate != nil {
		m.LogRate = *u.Settings.LogRate
	}
	if u.Settings.TraceRate != nil {
		m.TraceRate = *u.Settings.TraceRate
	}
	if m.Bindings, err = inherit(m.Bindings, u.KeepBindings, base.latest.Bindings); err != nil {
		return m, err
	}
	if m.Assets, err = u.Assets.build(base.latest.Assets); err != nil {
		return m, err
	}
	if err := u.planClasses(base, &m); err != nil {
		return m, err
	}
	if err := planWorkflows(base.snapshot, &m); err != nil {
		return m, err
	}
	if m.Stateful() && worker == catalog.SessionsOf(worker.Account()) {
		return m, apierror.Rejected("a remote session cannot have Durable Objects or Workflows of its own. " +
			"Deploy them, and bind them with script_name")
	}
	return m, nil
}

// build returns nil for a version that has no static files.
func (a Assets) build(latest *catalog.Assets) (*catalog.Assets, error) {
	assets := catalog.Assets{Config: json.RawMessage("{}")}
	switch {
	case a.Index != "":
		assets.Index = a.Index
	case a.Keep && latest != nil:
		assets = *latest
	case a.Alone:
		return nil, apierror.Rejected("the upload has neither code nor assets")
	default:
		return nil, nil
	}
	assets.Alone = a.Alone
	if a.Config != nil {
		assets.Config = a.Config
		assets.Rewrites = a.Rewrites
	}
	return &assets, nil
}
