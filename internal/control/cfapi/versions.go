package cfapi

import (
	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/deploy"
	"github.com/hearth-workers/hearth/internal/control/rest"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

func (a *api) routeVersions() {
	a.route("POST "+script+"/versions", rest.WriteWorkers, withWorker(a.createVersion))
	a.route("GET "+script+"/versions", rest.ReadWorkers, a.withHistory(listVersions))
	a.route("GET "+script+"/versions/{version}", rest.ReadWorkers, a.withHistory(a.getVersion))
	a.route("GET "+script+"/deployments", rest.ReadWorkers, a.withHistory(listDeployments))
	a.route("POST "+script+"/deployments", rest.WriteWorkers, withWorker(a.createDeployment))
	a.route("GET "+script+"/deployments/{deployment}", rest.ReadWorkers, a.withHistory(getDeployment))
	a.route("DELETE "+script+"/deployments/{deployment}", rest.WriteWorkers, func(c *call) (any, error) {
		return nil, c.Update(func(tx *catalog.Tx) error { return tx.DeleteDeployment(c.key(), c.PathValue("deployment")) })
	})
}

func (a *api) withHistory(handle func(*call, *catalog.Worker, *catalog.History) (any, error)) handler {
	return withWorker(func(c *call, w *catalog.Worker) (any, error) {
		history, err := a.Catalog.History(c.Ctx, w)
		if err != nil {
			return nil, err
		}
		return handle(c, w, history)
	})
}

type versionView struct {
	numberedView
	Annotations map[string]string `json:"annotations"`
	Metadata    versionMetadata   `json:"metadata"`
}

type versionMetadata struct {
	timestamps
	Source     string `json:"source"`
	Author     string `json:"author_email"`
	HasPreview bool   `json:"has_preview"`
}

func viewVersion(w *catalog.Worker, v catalog.Version) versionView {
	return versionView{
		numberedView: numberedView{ID: v.ID, Number: v.Number},
		Annotations:  v.Annotations,
		Metadata: versionMetadata{
			timestamps: timestamps{v.Created, v.Created},
			Source:     v.Source,
			Author:     v.Author,
			HasPreview: w.Previews,
		},
	}
}

// versionDetailView adds what is in the version's manifest.
type versionDetailView struct {
	versionView
	StartupMillis int `json:"startup_time_ms"`
	Resources     struct {
		Bindings []bindingView `json:"bindings"`
		Runtime  runtimeView   `json:"script_runtime"`
		Script   codeView      `json:"script"`
	} `json:"resources"`
}

type runtimeView struct {
	Date   string     `json:"compatibility_date"`
	Flags  []string   `json:"compatibility_flags"`
	Limits limitsView `json:"limits,omitzero"`
	// UsageModel is Cloudflare's plan of prices, which changes nothing here.
	UsageModel string `json:"usage_model"`
}

func viewRuntime(m *catalog.Manifest) runtimeView {
	return runtimeView{
		Date:       m.CompatibilityDate,
		Flags:      rest.List(m.CompatibilityFlags),
		Limits:     limitsView{CPUMillis: m.CPUMillis, Subrequests: m.Subrequests},
		UsageModel: "standard",
	}
}

type limitsView struct {
	CPUMillis   int `json:"cpu_ms,omitempty"`
	Subrequests int `json:"subrequests,omitempty"`
}

type codeView struct {
	ETag         blob.ID  `json:"etag"`
	Handlers     []string `json:"handlers"`
	DeployedFrom string   `json:"last_deployed_from"`
}

func viewVersionDetail(c *call, w *catalog.Worker, v catalog.Version, m *catalog.Manifest) versionDetailView {
	view := versionDetailView{versionView: viewVersion(w, v), StartupMillis: m.StartupMillis}
	view.Resources.Bindings = bindingViews(c, m)
	view.Resources.Runtime = viewRuntime(m)
	view.Resources.Script = codeView{ETag: v.Manifest, Handlers: rest.List(m.Handlers), DeployedFrom: v.Source}
	return view
}

func (a *api) createVersion(c *call, w *catalog.Worker) (any, error) {
	published, err := a.upload(c, false)
	if err != nil {
		return nil, err
	}
	view := viewVersionDetail(c, w, published.Version, published.Manifest)
	return rest.Noted{Result: view, Notices: published.Notices}, nil
}

type versionsView struct {
	Items any `json:"items"`
}

func listVersions(c *call, w *catalog.Worker, history *catalog.History) (any, error) {
	views := make([]versionView, len(history.Versions))
	for i, v := range history.Versions {
		views[i] = viewVersion(w, v)
	}
	result := page(c, views)
	result.Items = versionsView{result.Items}
	return result, nil
}

func (a *api) getVersion(c *call, w *catalog.Worker, history *catalog.History) (any, error) {
	version, err := history.Find(c.PathValue("version"))
	if err != nil {
		return nil, err
	}
	m, err := a.Catalog.Manifest(c.Ctx, version.Manifest)
	if err != nil {
		return nil, err
	}
	return viewVersionDetail(c, w, version, m), nil
}

type share struct {
	Version string  `json:"version_id"`
	Percent float64 `json:"percentage"`
}

type deploymentView struct {
	ID          string            `json:"id"`
	Strategy    string            `json:"strategy"`
	Versions    []share           `json:"versions"`
	Created     string            `json:"created_on"`
	Source      string            `json:"source"`
	Author      string            `json:"author_email"`
	Annotations map[string]string `json:"annotations"`
}

type deploymentsView struct {
	Deployments any `json:"deployments"`
}

func viewDeployment(d catalog.Deployment) deploymentView {
	shares := make([]share, len(d.Traffic))
	for i, t := range d.Traffic {
		shares[i] = share{t.Version, t.Percent}
	}
	return deploymentView{
		ID:          d.ID,
		Strategy:    "percentage",
		Versions:    shares,
		Created:     d.Created.Format("2006-01-02T15:04:05.000000Z"), // Wrangler sorts these as text.
		Source:      d.Source,
		Author:      d.Author,
		Annotations: d.Annotations,
	}
}

func listDeployments(c *call, _ *catalog.Worker, history *catalog.History) (any, error) {
	views := make([]deploymentView, len(history.Deployments))
	for i, d := range history.Deployments {
		views[i] = viewDeployment(d)
	}
	result := page(c, views)
	result.Items = deploymentsView{result.Items}
	return result, nil
}

func getDeployment(c *call, _ *catalog.Worker, history *catalog.History) (any, error) {
	at, err := history.FindDeployment(c.PathValue("deployment"))
	if err != nil {
		return nil, err
	}
	return viewDeployment(history.Deployments[at]), nil
}

func (a *api) createDeployment(c *call, w *catalog.Worker) (any, error) {
	var body struct {
		Strategy    string            `json:"strategy"`
		Versions    []share           `json:"versions"`
		Annotations map[string]string `json:"annotations"`
	}
	if err := c.Decode(&body); err != nil {
		return nil, err
	}
	if body.Strategy != "" && body.Strategy != "percentage" {
		return nil, apierror.Invalid(`the strategy must be "percentage", not %.80q`, body.Strategy)
	}
	promotion := deploy.Promotion{Annotations: body.Annotations, Force: c.URL.Query().Get("force") == "true"}
	for _, s := range body.Versions {
		promotion.Traffic = append(promotion.Traffic, catalog.Traffic{Version: s.Version, Percent: s.Percent})
	}
	made, err := a.Deploys.Promote(c.Ctx, w, c.author(), promotion)
	return viewDeployment(made), err
}
