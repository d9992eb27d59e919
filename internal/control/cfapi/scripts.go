package cfapi

import (
	"cmp"
	"fmt"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/rest"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

func (a *api) routeScripts() {
	a.route("GET "+account+"/workers/scripts", rest.ReadWorkers, listScripts)
	a.route("GET "+account+"/workers/durable_objects/namespaces", rest.ReadWorkers, listClasses)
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

	a.route("GET "+account+"/workers/subdomain", rest.ReadWorkers, func(c *call) (any, error) {
		return accountSubdomainView{c.account().Name}, nil
	})
	a.route("GET "+account+"/workers/workers/{script}", rest.ReadWorkers,
		withWorker(func(c *call, w *catalog.Worker) (any, error) {
			return workerView{ID: w.Tag, Name: w.Key.Name(), Tags: rest.List(w.Tags), Subdomain: a.viewSubdomain(c, w)}, nil
		}))
	a.route("GET "+script+"/subdomain", rest.ReadWorkers, withWorker(func(c *call, w *catalog.Worker) (any, error) {
		return a.viewSubdomain(c, w), nil
	}))
	a.route("POST "+script+"/subdomain", rest.WriteWorkers, a.setSubdomain)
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
	Observability struct {
		Enabled bool    `json:"enabled"`
		Rate    float64 `json:"head_sampling_rate"`
	} `json:"observability"`
}

func viewSettings(w *catalog.Worker) settingsView {
	view := settingsView{Tags: rest.List(w.Tags), TailConsumers: []serviceView{}}
	for _, name := range w.Tails {
		view.TailConsumers = append(view.TailConsumers, serviceView{Service: name})
	}
	view.Observability.Enabled = w.LogRate > 0
	view.Observability.Rate = w.LogRate
	return view
}

func listScripts(c *call) (any, error) {
	var views []scriptView
	for _, w := range c.Snapshot.Workers.Prefix(c.Token.Account + "/") {
		views = append(views, viewScript(w))
	}
	return page(c, views), nil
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
	view.Default.Script.DeployedFrom = history.Versions[0].Source
	return view, nil
}

// allSettingsView adds what belongs to the latest version.
type allSettingsView struct {
	settingsView
	Bindings []bindingView `json:"bindings"`
	Date     string        `json:"compatibility_date"`
	Flags    []string      `json:"compatibility_flags"`
}

func (a *api) getSettings(c *call, w *catalog.Worker) (any, error) {
	m, err := a.Catalog.LatestManifest(c.Ctx, w)
	if err != nil {
		return nil, err
	}
	return allSettingsView{
		settingsView: viewSettings(w),
		Bindings:     bindingViews(c, m),
		Date:         m.CompatibilityDate,
		Flags:        rest.List(m.CompatibilityFlags),
	}, nil
}

type uploadedScriptView struct {
	scriptView
	ETag          blob.ID  `json:"etag"`
	Handlers      []string `json:"handlers"`
	Version       string   `json:"deployment_id"`
	StartupMillis int      `json:"startup_time_ms"`
}

func (a *api) putScript(c *call) (any, error) {
	published, err := a.upload(c, true)
	if err != nil {
		return nil, err
	}
	w, err := c.worker()
	if err != nil {
		return nil, err
	}
	return uploadedScriptView{
		scriptView:    viewScript(w),
		ETag:          published.Version.Manifest,
		Handlers:      rest.List(published.Manifest.Handlers),
		Version:       published.Version.ID,
		StartupMillis: published.Manifest.StartupMillis,
	}, nil
}

func (a *api) deleteScript(c *call) (any, error) {
	return nil, c.Update(func(tx *catalog.Tx) error { return tx.DeleteWorker(c.key()) })
}

func (a *api) patchSettings(c *call) (any, error) {
	var fields fieldSet
	if err := c.Decode(&fields); err != nil {
		return nil, err
	}
	settings, err := takeSettings(fields)
	if err == nil {
		err = cmp.Or(fields.refuseRest(""), settings.Check(c.Snapshot, c.key()))
	}
	if err != nil {
		return nil, err
	}
	var view settingsView
	err = c.editWorker(func(w *catalog.Worker) error {
		settings.Apply(w)
		view = viewSettings(w)
		return nil
	})
	return view, err
}

// workerView is a Worker in the newer API of Workers.
type workerView struct {
	ID        string        `json:"id"`
	Name      string        `json:"name"`
	Tags      []string      `json:"tags"`
	Subdomain subdomainView `json:"subdomain"`
}

type accountSubdomainView struct {
	Subdomain string `json:"subdomain"`
}

type subdomainView struct {
	Enabled       bool   `json:"enabled"`
	Previews      bool   `json:"previews_enabled"`
	URL           string `json:"url"`
	PreviewSuffix string `json:"preview_url_suffix"`
}

func (a *api) viewSubdomain(c *call, w *catalog.Worker) subdomainView {
	host := w.Key.Name() + "." + a.Domain
	if c.Token.Account != c.Snapshot.FirstAccount() {
		host = w.Key.Name() + "." + c.account().Name + "." + a.Domain
	}
	return subdomainView{
		Enabled:       w.Subdomain,
		Previews:      w.Previews,
		URL:           fmt.Sprintf("http://%s:%d", host, a.Port),
		PreviewSuffix: "-" + host,
	}
}

func (a *api) setSubdomain(c *call) (any, error) {
	var body struct {
		Enabled  bool  `json:"enabled"`
		Previews *bool `json:"previews_enabled"`
	}
	if err := c.Decode(&body); err != nil {
		return nil, err
	}
	if body.Previews == nil {
		body.Previews = &body.Enabled
	}
	var view subdomainView
	err := c.editWorker(func(w *catalog.Worker) error {
		w.Subdomain = body.Enabled
		w.Previews = *body.Previews
		view = a.viewSubdomain(c, w)
		return nil
	})
	return view, err
}
