package cfapi

import (
	"cmp"
	"fmt"

	"github.com/hearth-workers/hearth/internal/catalog"
)

func (a *API) routeScripts() {
	a.route("GET "+account+"/workers/scripts", listScripts)
	a.route("PUT "+script, a.putScript)
	a.route("DELETE "+script, a.deleteScript)
	a.route("DELETE "+service, a.deleteScript)
	a.route("GET "+service, withWorker(a.getService))
	a.route("GET "+script+"/references", withWorker(references))
	a.route("GET "+script+"/settings", withWorker(a.getSettings))
	a.route("GET "+script+"/script-settings", withWorker(func(_ *call, w *catalog.Worker) (any, error) { return settingsView(w), nil }))
	a.route("PATCH "+script+"/script-settings", a.patchSettings)

	a.route("GET "+account+"/workers/subdomain", func(c *call) (any, error) { return object{"subdomain": c.account().Name}, nil })
	a.route("GET "+account+"/workers/workers/{script}", withWorker(func(c *call, w *catalog.Worker) (any, error) {
		return object{"id": w.Tag, "name": w.Key.Name(), "tags": list(w.Tags), "subdomain": a.subdomainView(c, w)}, nil
	}))
	a.route("GET "+script+"/subdomain", withWorker(func(c *call, w *catalog.Worker) (any, error) { return a.subdomainView(c, w), nil }))
	a.route("POST "+script+"/subdomain", a.setSubdomain)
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

// list makes an empty list [] in JSON, not null.
func list[T any](items []T) []T { return append([]T{}, items...) }

func scriptView(w *catalog.Worker) object {
	view := settingsView(w)
	if w.Migration != "" {
		view["migration_tag"] = w.Migration
	}
	view["id"], view["tag"], view["created_on"], view["modified_on"] = w.Key.Name(), w.Tag, w.Created, w.Modified
	return view
}

func settingsView(w *catalog.Worker) object {
	consumers := []object{}
	for _, name := range w.Tails {
		consumers = append(consumers, object{"service": name})
	}
	return object{"tags": list(w.Tags), "tail_consumers": consumers, "logpush": false, "observability": object{"enabled": w.LogRate > 0, "head_sampling_rate": w.LogRate}}
}

func listScripts(c *call) (any, error) {
	var views []object
	for _, w := range c.snapshot.Workers.Prefix(c.token.Account + "/") {
		views = append(views, scriptView(w))
	}
	return page(c, views), nil
}

func (a *API) getService(c *call, w *catalog.Worker) (any, error) {
	history, err := a.Catalog.History(c.ctx, w)
	if err != nil {
		return nil, err
	}
	view := scriptView(w)
	view["last_deployed_from"] = history.Versions[0].Source
	return object{"id": w.Key.Name(), "default_environment": object{"environment": "production", "script": view}}, nil
}

func (a *API) getSettings(c *call, w *catalog.Worker) (any, error) {
	m, err := a.latest(c, w)
	if err != nil {
		return nil, err
	}
	view := settingsView(w)
	view["bindings"], view["compatibility_date"], view["compatibility_flags"] = bindingViews(c, m), m.CompatibilityDate, list(m.CompatibilityFlags)
	return view, nil
}

func (a *API) putScript(c *call) (any, error) {
	version, m, err := a.upload(c, true)
	if err != nil {
		return nil, err
	}
	w, err := c.worker()
	if err != nil {
		return nil, err
	}
	view := scriptView(w)
	view["etag"], view["handlers"], view["deployment_id"], view["startup_time_ms"] = version.Manifest, list(m.Handlers), version.ID, m.StartupMillis
	return view, nil
}

func (a *API) deleteScript(c *call) (any, error) {
	return nil, a.update(c, func(tx *catalog.Tx) error { return tx.DeleteWorker(c.key()) })
}

func (a *API) patchSettings(c *call) (any, error) {
	var fields fieldSet
	if err := c.read(&fields); err != nil {
		return nil, err
	}
	settings, err := takeSettings(fields)
	if err == nil {
		err = cmp.Or(fields.refuseRest(""), settings.check(c))
	}
	if err != nil {
		return nil, err
	}
	var view object
	err = a.editWorker(c, func(w *catalog.Worker) error {
		settings.apply(w)
		view = settingsView(w)
		return nil
	})
	return view, err
}

func (a *API) subdomainView(c *call, w *catalog.Worker) object {
	host := w.Key.Name() + "." + a.Domain
	if c.token.Account != c.snapshot.FirstAccount() {
		host = w.Key.Name() + "." + c.account().Name + "." + a.Domain
	}
	return object{
		"enabled": w.Subdomain, "previews_enabled": w.Previews,
		"url": fmt.Sprintf("http://%s:%d", host, a.Port), "preview_url_suffix": "-" + host,
	}
}

func (a *API) setSubdomain(c *call) (any, error) {
	var body struct {
		Enabled  bool  `json:"enabled"`
		Previews *bool `json:"previews_enabled"`
	}
	if err := c.read(&body); err != nil {
		return nil, err
	}
	if body.Previews == nil {
		body.Previews = &body.Enabled
	}
	var view object
	err := a.editWorker(c, func(w *catalog.Worker) error {
		w.Subdomain, w.Previews = body.Enabled, *body.Previews
		view = a.subdomainView(c, w)
		return nil
	})
	return view, err
}
