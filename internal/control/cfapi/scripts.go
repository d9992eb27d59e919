package cfapi

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/deploy"
	"github.com/hearth-workers/hearth/internal/control/rest"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

func (a *api) routeScripts() {
	a.route("GET "+account+"/workers/scripts", rest.ListWorkers, listScripts)
	a.route("GET "+account+"/workers/durable_objects/namespaces", rest.ReadWorkers, listClasses)
	a.route("GET "+account+"/workers/scripts-search", rest.ReadWorkers, searchScripts)
	a.route("GET "+account+"/workers/durable_objects/namespaces/{id}/objects", rest.ReadStorage,
		withResource(catalog.KindClass, a.listObjectIDs))
	a.route("PUT "+script, rest.WriteWorkers, a.putScript)
	a.route("DELETE "+script, rest.WriteWorkers, a.deleteScript)
	a.route("DELETE "+service, rest.WriteWorkers, a.deleteScript)
	a.route("GET "+service, rest.ReadWorkers, withWorker(a.getService))
	a.route("GET "+script+"/references", rest.ReadWorkers, withWorker(references))
	a.route("GET "+script+"/settings", rest.ReadWorkers, withWorker(a.getSettings))
	a.route("GET "+script+"/script-settings", rest.ReadWorkers, withWorker(func(_ *call, w *catalog.Worker) (any, error) {
		return viewSettings(w), nil
	}))
	a.route("PATCH "+script+"/script-settings", rest.WriteWorkers, a.patchSettings)

	a.route("GET "+account+"/workers/subdomain", rest.ListWorkers, func(c *call) (any, error) {
		return accountSubdomainView{c.account().Name}, nil
	})
	a.route("GET "+script+"/subdomain", rest.ReadWorkers, withWorker(a.getSubdomain))
	a.route("POST "+script+"/subdomain", rest.WriteWorkers, a.setSubdomain)
	a.route("DELETE "+script+"/subdomain", rest.WriteWorkers, func(c *call) (any, error) {
		return a.changeSubdomain(c, subdomainSetting{})
	})
	a.route("GET "+inEnvironment, rest.ReadWorkers, withWorker(a.getEnvironment))
	a.route("GET "+inEnvironment+"/bindings", rest.ReadWorkers, withWorker(a.getBindings))
	a.route("GET "+inEnvironment+"/subdomain", rest.ReadWorkers, withWorker(a.getSubdomain))

	a.route("GET "+account+"/pages/projects", rest.ListWorkers, refusePages)
	a.route("GET "+account+"/pages/projects/{id}", rest.ListWorkers, refusePages)
	a.route("POST "+account+"/pages/projects", rest.WriteWorkers, refusePages)
}

func refusePages(*call) (any, error) {
	return nil, apierror.New(http.StatusNotImplemented, apierror.CodeNoRoute,
		"Hearth has no Pages. Deploy the project as a Worker with assets, by wrangler deploy; see docs/moving.md")
}

func withWorker(handle func(*call, *catalog.Worker) (any, error)) handler {
	return func(c *call) (any, error) {
		w, err := c.worker()
		if err != nil {
			return nil, err
		}
		return handle(c, w)
	}
}

type scriptView struct {
	ID  string `json:"id"`
	Tag string `json:"tag"`
	timestamps
	settingsView
	MigrationTag string `json:"migration_tag,omitempty"`
	DeployedFrom string `json:"last_deployed_from,omitempty"`
}

func viewScript(w *catalog.Worker) scriptView {
	return scriptView{
		ID:           w.Key.Name(),
		Tag:          w.Tag,
		timestamps:   timestamps{w.Created, w.Modified},
		settingsView: viewSettings(w),
		MigrationTag: w.Migration,
	}
}

type settingsView struct {
	Tags          []string      `json:"tags"`
	TailConsumers []serviceView `json:"tail_consumers"`
	Logpush       bool          `json:"logpush"`
	Observability any           `json:"observability,omitempty"`
}

type samplingView struct {
	Enabled bool    `json:"enabled"`
	Rate    float64 `json:"head_sampling_rate"`
}

type observabilityView struct {
	samplingView
	// Logs is left out unless it says more.
	Logs   logsView     `json:"logs,omitzero"`
	Traces samplingView `json:"traces,omitzero"`
}

type logsView struct {
	samplingView
	Persist     bool `json:"persist"`
	Invocations bool `json:"invocation_logs"`
}

func viewSettings(w *catalog.Worker) settingsView {
	view := settingsView{Tags: rest.List(w.Tags), TailConsumers: []serviceView{}}
	for _, name := range w.Tails {
		view.TailConsumers = append(view.TailConsumers, serviceView{Service: name})
	}
	if w.Observability != "" || w.LogRate > 0 || w.TraceRate > 0 {
		view.Observability = viewObservability(w)
	}
	return view
}

// viewObservability shows the setting as it was given, or for a Worker that has none, what holds.
func viewObservability(w *catalog.Worker) any {
	if w.Observability != "" {
		return json.RawMessage(w.Observability)
	}
	view := observabilityView{samplingView: samplingView{Enabled: w.LogRate > 0, Rate: w.LogRate}}
	if w.LogPolicy != (catalog.LogPolicy{}) {
		view.Logs = logsView{view.samplingView, !w.NoStoredLogs, !w.NoInvocationLogs}
	}
	view.Traces = samplingView{Enabled: w.TraceRate > 0, Rate: w.TraceRate}
	return view
}

type foundScriptView struct {
	ID   string `json:"id"`
	Name string `json:"script_name"`
	timestamps
}

func searchScripts(c *call) (any, error) {
	query := c.URL.Query()
	var views []foundScriptView
	for _, w := range c.Snapshot.Workers.Prefix(c.Token.Account + "/") {
		if strings.Contains(w.Key.Name(), query.Get("name")) && matches(query, "id", w.Tag) {
			views = append(views, foundScriptView{ID: w.Tag, Name: w.Key.Name(), timestamps: timestamps{w.Created, w.Modified}})
		}
	}
	return page(c, views), nil
}

func listScripts(c *call) (any, error) {
	workers, err := tagged(c, c.Snapshot)
	var views []scriptView
	for _, w := range workers {
		if c.Reaches(w.Key) {
			views = append(views, viewScript(w))
		}
	}
	return page(c, views), err
}

// environmentsView is a Worker in the older API of services.
type environmentsView struct {
	ID      string `json:"id"`
	Default struct {
		Environment string     `json:"environment"`
		Script      scriptView `json:"script"`
	} `json:"default_environment"`
}

func (a *api) getService(c *call, w *catalog.Worker) (any, error) {
	history, err := a.Catalog.History(c.Ctx, w)
	if err != nil {
		return nil, err
	}
	view := environmentsView{ID: w.Key.Name()}
	view.Default.Environment = environment
	view.Default.Script = viewScript(w)
	if len(history.Versions) > 0 {
		view.Default.Script.DeployedFrom = history.Versions[0].Source
	}
	return view, nil
}

type environmentView struct {
	Environment string `json:"environment"`
	Script      struct {
		scriptView
		runtimeView
	} `json:"script"`
}

func (a *api) getEnvironment(c *call, w *catalog.Worker) (any, error) {
	m, err := a.Catalog.LatestManifest(c.Ctx, w)
	if err != nil {
		return nil, err
	}
	view := environmentView{Environment: environment}
	view.Script.scriptView = viewScript(w)
	view.Script.runtimeView = viewRuntime(m)
	return view, nil
}

func (a *api) getBindings(c *call, w *catalog.Worker) (any, error) {
	m, err := a.Catalog.LatestManifest(c.Ctx, w)
	if err != nil {
		return nil, err
	}
	return bindingViews(c, m), nil
}

// allSettingsView adds what belongs to the latest version.
type allSettingsView struct {
	settingsView
	runtimeView
	Bindings []bindingView `json:"bindings"`
	// Placement names no place, as each Worker runs at its home. Cloudflare's Terraform provider panics
	// without the field, and its Go client if that is an empty object.
	Placement struct {
		Region *string `json:"region"`
	} `json:"placement"`
}

func (a *api) getSettings(c *call, w *catalog.Worker) (any, error) {
	m, err := a.Catalog.LatestManifest(c.Ctx, w)
	if err != nil {
		return nil, err
	}
	return allSettingsView{settingsView: viewSettings(w), runtimeView: viewRuntime(m), Bindings: bindingViews(c, m)}, nil
}

type uploadedScriptView struct {
	scriptView
	runtimeView
	ETag          blob.ID       `json:"etag"`
	Handlers      []string      `json:"handlers"`
	Version       string        `json:"deployment_id"`
	StartupMillis int           `json:"startup_time_ms"`
	Warnings      *warningsView `json:"exports_reconciliation,omitempty"`
}

// warningsView is the only part of an upload's reply that wrangler shows as a warning. It needs every list.
type warningsView struct {
	Warnings []warningView `json:"warnings"`

	Created     [0]string `json:"created"`
	Updated     [0]string `json:"updated"`
	Deleted     [0]string `json:"deleted"`
	Renamed     [0]string `json:"renamed"`
	Transferred [0]string `json:"transferred"`
	Pending     [0]string `json:"transfer_pending"`
	Info        [0]string `json:"info"`
	Removable   [0]string `json:"removable_entries"`
}

type warningView struct {
	Scenario string `json:"scenario"`
	Class    string `json:"class"`
	Message  string `json:"message"`
}

func (a *api) putScript(c *call) (any, error) {
	published, err := a.upload(c, true)
	if err != nil {
		return nil, err
	}
	return viewUploaded(c, published)
}

func viewUploaded(c *call, published deploy.Published) (any, error) {
	w, err := c.worker()
	if err != nil {
		return nil, err
	}
	view := uploadedScriptView{
		scriptView:    viewScript(w),
		runtimeView:   viewRuntime(published.Manifest),
		ETag:          published.Version.Manifest,
		Handlers:      rest.List(published.Manifest.Handlers),
		Version:       published.Version.ID,
		StartupMillis: published.Manifest.StartupMillis,
	}
	for _, notice := range published.Notices {
		view.Warnings = cmp.Or(view.Warnings, new(warningsView))
		warning := warningView{Scenario: "hearth", Class: w.Key.Name(), Message: notice}
		view.Warnings.Warnings = append(view.Warnings.Warnings, warning)
	}
	return rest.Noted{Result: view, Notices: published.Notices}, nil
}

func (a *api) deleteScript(c *call) (any, error) {
	if c.namespace == nil && c.URL.Query().Get("force") != "true" {
		if err := checkUnused(c); err != nil {
			return nil, err
		}
	}
	return nil, c.Update(func(tx *catalog.Tx) error { return tx.DeleteWorker(c.key()) })
}

// checkUnused fails if another Worker names the one in the path. A Worker's objects are deleted with it.
func checkUnused(c *call) error {
	name := c.key().Name()
	for _, other := range c.Snapshot.Workers.Mentioning(c.Token.Account+"/", name) {
		isBound := slices.ContainsFunc(other.Uses, func(use catalog.Use) bool { return use.Worker == name })
		if other.Key != c.key() && (isBound || slices.Contains(other.Tails, name)) {
			return apierror.New(http.StatusConflict, apierror.CodeTaken,
				"another Worker is bound to %q, or has it as a tail consumer. Change that one first, or delete with force", name)
		}
	}
	return nil
}

func (a *api) patchSettings(c *call) (any, error) {
	var fields fieldSet
	if err := c.Decode(&fields); err != nil {
		return nil, err
	}
	settings, err := takeSettings(fields)
	if err = cmp.Or(err, fields.refuseRest("")); err != nil {
		return nil, err
	}
	return applySettings(c, settings)
}

func applySettings(c *call, settings deploy.Settings) (view settingsView, err error) {
	if err := settings.Check(c.Snapshot, c.key(), c.author()); err != nil {
		return view, err
	}
	err = c.editWorker(func(w *catalog.Worker) error {
		settings.Apply(w)
		view = viewSettings(w)
		return nil
	})
	return view, err
}
