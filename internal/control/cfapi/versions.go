package cfapi

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
)

func (a *API) routeVersions() {
	a.route("POST "+script+"/versions", withWorker(a.createVersion))
	a.route("GET "+script+"/versions", a.withHistory(listVersions))
	a.route("GET "+script+"/versions/{version}", a.withHistory(a.getVersion))
	a.route("GET "+script+"/deployments", a.withHistory(listDeployments))
	a.route("POST "+script+"/deployments", a.withHistory(a.createDeployment))
}

func (a *API) withHistory(handle func(*call, *catalog.Worker, *catalog.History) (any, error)) handler {
	return withWorker(func(c *call, w *catalog.Worker) (any, error) {
		history, err := a.Catalog.History(c.ctx, w)
		if err != nil {
			return nil, err
		}
		return handle(c, w, history)
	})
}

// versionView has the resources only if m is not nil.
func versionView(c *call, w *catalog.Worker, v catalog.Version, m *catalog.Manifest) object {
	view := object{"id": v.ID, "number": v.Number, "annotations": v.Annotations, "metadata": object{
		"created_on": v.Created, "modified_on": v.Created, "source": v.Source, "author_email": v.Author, "has_preview": w.Previews,
	}}
	if m != nil {
		runtime := object{"compatibility_date": m.CompatibilityDate, "compatibility_flags": m.CompatibilityFlags}
		if limits := (object{"cpu_ms": m.CPUMillis, "subrequests": m.Subrequests}); m.CPUMillis > 0 || m.Subrequests > 0 {
			maps.DeleteFunc(limits, func(_ string, limit any) bool { return limit == 0 })
			runtime["limits"] = limits
		}
		view["startup_time_ms"], view["resources"] = m.StartupMillis, object{
			"bindings": bindingViews(c, m), "script_runtime": runtime,
			"script": object{"etag": v.Manifest, "handlers": list(m.Handlers), "last_deployed_from": v.Source},
		}
	}
	return view
}

func (a *API) createVersion(c *call, w *catalog.Worker) (any, error) {
	version, m, err := a.upload(c, false)
	if err != nil {
		return nil, err
	}
	return versionView(c, w, version, m), nil
}

func listVersions(c *call, w *catalog.Worker, history *catalog.History) (any, error) {
	views := make([]object, len(history.Versions))
	for i, v := range history.Versions {
		views[i] = versionView(c, w, v, nil)
	}
	result := page(c, views)
	result.items = object{"items": result.items}
	return result, nil
}

func (a *API) getVersion(c *call, w *catalog.Worker, history *catalog.History) (any, error) {
	version, err := history.Find(c.PathValue("version"))
	if err != nil {
		return nil, err
	}
	m, err := a.Catalog.Manifest(c.ctx, version.Manifest)
	if err != nil {
		return nil, err
	}
	return versionView(c, w, version, m), nil
}

type share struct {
	Version string  `json:"version_id"`
	Percent float64 `json:"percentage"`
}

func deploymentView(d catalog.Deployment) object {
	shares := make([]share, len(d.Traffic))
	for i, t := range d.Traffic {
		shares[i] = share{t.Version, t.Percent}
	}
	return object{
		"id": d.ID, "strategy": "percentage", "versions": shares,
		"created_on": d.Created.Format("2006-01-02T15:04:05.000000Z"), // Wrangler sorts these as text.
		"source":     d.Source, "author_email": d.Author, "annotations": d.Annotations,
	}
}

func listDeployments(_ *call, _ *catalog.Worker, history *catalog.History) (any, error) {
	views := make([]object, len(history.Deployments))
	for i, d := range history.Deployments {
		views[i] = deploymentView(d)
	}
	return object{"deployments": views}, nil
}

func (a *API) createDeployment(c *call, w *catalog.Worker, history *catalog.History) (any, error) {
	var body struct {
		Strategy    string            `json:"strategy"`
		Versions    []share           `json:"versions"`
		Annotations map[string]string `json:"annotations"`
	}
	if err := c.read(&body); err != nil {
		return nil, err
	}
	if body.Strategy != "" && body.Strategy != "percentage" {
		return nil, invalid(`the strategy must be "percentage", not %.80q`, body.Strategy)
	}
	var deployment catalog.Deployment
	for _, s := range body.Versions {
		deployment.Traffic = append(deployment.Traffic, catalog.Traffic{Version: s.Version, Percent: s.Percent})
	}
	traffic, err := history.Resolve(deployment.Traffic)
	if err != nil {
		return nil, err
	}
	manifests := make([]*catalog.Manifest, len(traffic))
	for i, t := range traffic {
		if manifests[i], err = a.Catalog.Manifest(c.ctx, t.Manifest); err != nil {
			return nil, err
		}
	}
	if err := checkClasses(c.snapshot, history, manifests); err != nil {
		return nil, err
	}
	trigger := "promotion"
	if back, live, ok := goesBack(w, history, traffic); ok {
		if trigger = "rollback"; c.URL.Query().Get("force") != "true" {
			if err := a.checkSecretsUnchanged(c, back, live); err != nil {
				return nil, err
			}
		}
	}
	if deployment.Origin, err = origin(c, trigger, body.Annotations); err != nil {
		return nil, err
	}
	if err := a.release(c, manifests[0]); err != nil {
		return nil, err
	}
	a.Cluster.PrepareDeploy(c.ctx, w.Key, traffic)
	var made catalog.Deployment
	err = a.goLive(c, manifests[0], traffic[0].Manifest, func(tx *catalog.Tx) (err error) {
		if made, err = tx.Deploy(w.Key, deployment); err != nil {
			return err
		}
		// Another deploy may have changed the classes meanwhile.
		if now, err := tx.History(tx.Workers.Get(string(w.Key))); err != nil {
			return err
		} else if err := checkClasses(tx.Snapshot, now, manifests); err != nil {
			return err
		}
		return adopt(tx, manifests[0])
	})
	return deploymentView(made), err
}

// goesBack finds a version that is to get traffic again, and the newer live one.
func goesBack(w *catalog.Worker, history *catalog.History, traffic []catalog.Traffic) (back, live catalog.Version, ok bool) {
	for _, v := range history.Versions {
		switch {
		case w.Serves(v.Manifest) && live.ID == "":
			live = v
		case live.ID != "" && !w.Serves(v.Manifest) && slices.ContainsFunc(traffic, func(t catalog.Traffic) bool { return t.Version == v.ID }):
			return v, live, true
		}
	}
	return back, live, false
}

// checkSecretsUnchanged stops a rollback from quietly bringing back a secret that was replaced.
func (a *API) checkSecretsUnchanged(c *call, back, live catalog.Version) error {
	var secrets [2]map[string]string
	for i, v := range []catalog.Version{back, live} {
		m, err := a.Catalog.Manifest(c.ctx, v.Manifest)
		if err != nil {
			return err
		}
		secrets[i] = secretsOf(m)
	}
	var changed []string
	for i := range secrets {
		for name, value := range secrets[i] {
			if other, ok := secrets[1-i][name]; !ok || other != value {
				changed = append(changed, name)
			}
		}
	}
	if slices.Sort(changed); len(changed) == 0 {
		return nil
	}
	// Wrangler reads the names out of these words, and asks the user.
	return problem(http.StatusBadRequest, codeSecretsChanged,
		"Version %s has other secrets than the live one; `wrangler rollback` can force it. The following secrets have changed: %s", back.ID, strings.Join(slices.Compact(changed), ", "))
}
