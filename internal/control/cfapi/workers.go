package cfapi

import (
	"cmp"
	"net/http"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/deploy"
	"github.com/hearth-workers/hearth/internal/control/rest"
)

// In the newer API of Workers, a Worker is made before its first version, and a version is uploaded as JSON.

const (
	workersPath = account + "/workers/workers"
	workerPath  = workersPath + "/{script}"
)

func (a *api) routeWorkers() {
	a.route("GET "+workersPath, rest.ReadWorkers, func(c *call) (any, error) {
		var views []workerView
		for _, w := range c.Snapshot.Workers.Prefix(c.Token.Account + "/") {
			views = append(views, a.viewWorker(c, w))
		}
		return page(c, views), nil
	})
	a.route("POST "+workersPath, rest.WriteWorkers, a.putWorker)
	a.route("GET "+workerPath, rest.ReadWorkers, byNameOrID(withWorker(a.getWorker)))
	a.route("PUT "+workerPath, rest.WriteWorkers, byNameOrID(a.putWorker))
	a.route("PATCH "+workerPath, rest.WriteWorkers, byNameOrID(a.putWorker))
	a.route("DELETE "+workerPath, rest.WriteWorkers, byNameOrID(a.deleteScript))

	const all, one = workerPath + "/versions", workerPath + "/versions/{version}"
	a.route("GET "+all, rest.ReadWorkers, byNameOrID(a.withHistory(a.listFlatVersions)))
	a.route("POST "+all, rest.WriteWorkers, byNameOrID(withWorker(a.createFlatVersion)))
	a.route("GET "+one, rest.ReadWorkers, byNameOrID(a.withHistory(a.getFlatVersion)))
	a.route("DELETE "+one, rest.WriteWorkers, byNameOrID(a.withHistory(deleteVersion)))
}

// byNameOrID lets the path have a Worker's ID in place of its name.
func byNameOrID(handle handler) handler {
	return func(c *call) (any, error) {
		if _, err := c.worker(); err == nil {
			return handle(c)
		}
		for _, w := range c.Snapshot.Workers.Mentioning(c.Token.Account+"/", c.PathValue("script")) {
			if w.Tag == c.PathValue("script") {
				c.SetPathValue("script", w.Key.Name())
				break
			}
		}
		return handle(c)
	}
}

type workerView struct {
	ID            string        `json:"id"`
	Name          string        `json:"name"`
	Tags          []string      `json:"tags"`
	Subdomain     subdomainView `json:"subdomain"`
	Logpush       bool          `json:"logpush"`
	Observability any           `json:"observability"`
	TailConsumers []nameView    `json:"tail_consumers"`
	Created       time.Time     `json:"created_on"`
	Updated       time.Time     `json:"updated_on"`
}

func (a *api) viewWorker(c *call, w *catalog.Worker) workerView {
	view := workerView{
		ID:            w.Tag,
		Name:          w.Key.Name(),
		Tags:          rest.List(w.Tags),
		Subdomain:     a.viewSubdomain(c, w),
		Observability: viewObservability(w),
		TailConsumers: []nameView{},
		Created:       w.Created,
		Updated:       w.Modified,
	}
	for _, name := range w.Tails {
		view.TailConsumers = append(view.TailConsumers, nameView{name})
	}
	return view
}

func (a *api) getWorker(c *call, w *catalog.Worker) (any, error) { return a.viewWorker(c, w), nil }

// putWorker makes a Worker for POST. For PUT it resets the settings that are not given, and for PATCH it leaves them.
func (a *api) putWorker(c *call) (any, error) {
	var fields fieldSet
	if err := c.Decode(&fields); err != nil {
		return nil, err
	}
	name := c.PathValue("script")
	var subdomain *subdomainSetting
	settings, err := takeSettings(fields)
	err = cmp.Or(err, fields.take("name", &name), fields.take("subdomain", &subdomain), fields.refuseRest(""))
	if err != nil {
		return nil, err
	}
	isNew := c.Method == http.MethodPost
	if !isNew && name != c.PathValue("script") {
		return nil, apierror.Invalid("Hearth cannot rename a Worker. Make another, and delete this one")
	}
	c.SetPathValue("script", name)
	err = c.Update(func(tx *catalog.Tx) error {
		if isNew {
			if err := tx.CreateWorker(c.key()); err != nil {
				return err
			}
		}
		return tx.EditWorker(c.key(), func(w *catalog.Worker) error {
			if c.Method == http.MethodPut {
				deploy.NoSettings().Apply(w)
				subdomainSetting{}.apply(w)
			}
			settings.Apply(w)
			if subdomain != nil {
				subdomain.apply(w)
			}
			return settings.Check(tx.Snapshot, w.Key, c.author())
		})
	})
	if err != nil {
		return nil, err
	}
	return withWorker(a.getWorker)(c)
}

// flatVersionView is a version in this API. A list has only what the history says of each.
type flatVersionView struct {
	numberedView
	Created     time.Time         `json:"created_on"`
	Source      string            `json:"source"`
	Annotations map[string]string `json:"annotations"`
	URLs        []string          `json:"urls"`
	*flatManifestView
}

type flatManifestView struct {
	runtimeView
	Main          string        `json:"main_module"`
	Modules       []moduleView  `json:"modules,omitempty"`
	Bindings      []bindingView `json:"bindings"`
	StartupMillis int           `json:"startup_time_ms"`
}

type moduleView struct {
	Name    string `json:"name"`
	Type    string `json:"content_type"`
	Content []byte `json:"content_base64"`
}

// viewFlatVersion takes nil for a manifest that has not been read.
func (a *api) viewFlatVersion(c *call, w *catalog.Worker, v catalog.Version, m *catalog.Manifest) flatVersionView {
	view := flatVersionView{
		numberedView: numberedView{ID: v.ID, Number: v.Number},
		Created:      v.Created,
		Source:       v.Source,
		Annotations:  v.Annotations,
		URLs:         []string{},
	}
	if w.Previews && len(v.Classes) == 0 {
		view.URLs = []string{strings.Replace(a.viewSubdomain(c, w).URL, "://", "://"+v.ID[:8]+"-", 1)}
	}
	if m != nil {
		view.flatManifestView = &flatManifestView{
			runtimeView:   viewRuntime(m),
			Main:          m.Modules[0].Name,
			Bindings:      bindingViews(c, m),
			StartupMillis: m.StartupMillis,
		}
	}
	return view
}

func (a *api) listFlatVersions(c *call, w *catalog.Worker, history *catalog.History) (any, error) {
	views := make([]flatVersionView, len(history.Versions))
	for i, v := range history.Versions {
		views[i] = a.viewFlatVersion(c, w, v, nil)
	}
	return page(c, views), nil
}

// findVersion takes an ID, its first 8 characters or more, or "latest".
func findVersion(history *catalog.History, id string) (catalog.Version, error) {
	for _, v := range history.Versions {
		if id == "latest" || len(id) >= 8 && strings.HasPrefix(v.ID, id) {
			return v, nil
		}
	}
	return history.Find(id)
}

func (a *api) getFlatVersion(c *call, w *catalog.Worker, history *catalog.History) (any, error) {
	version, err := findVersion(history, c.PathValue("version"))
	if err != nil {
		return nil, err
	}
	m, err := a.Catalog.Manifest(c.Ctx, version.Manifest)
	if err != nil {
		return nil, err
	}
	view := a.viewFlatVersion(c, w, version, m)
	if c.URL.Query().Get("include") != "modules" {
		return view, nil
	}
	files, err := a.uploadedFiles(c, m)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		view.Modules = append(view.Modules, moduleView{Name: file.Name, Type: file.Type, Content: file.Data})
	}
	return view, nil
}

func (a *api) createFlatVersion(c *call, w *catalog.Worker) (any, error) {
	release, err := a.uploads.Take(c.Ctx, c.Token.Account)
	if err != nil {
		return nil, err
	}
	defer release()
	f := new(form)
	var modules []moduleView
	// Base64 makes a bundle a third larger, and source maps may come with it.
	limit := int(2*a.MaxBundle) + rest.MaxJSONBody
	if err := cmp.Or(c.DecodeUpTo(limit, "the version", &f.metadata), f.metadata.take("modules", &modules)); err != nil {
		return nil, err
	}
	for _, file := range modules {
		f.add(file.Name, file.Type, file.Content)
	}
	published, err := a.publish(c, w.Key, f, c.URL.Query().Get("deploy") == "true")
	if err != nil {
		return nil, err
	}
	view := a.viewFlatVersion(c, w, published.Version, published.Manifest)
	return rest.Noted{Result: view, Notices: published.Notices}, nil
}

func deleteVersion(c *call, w *catalog.Worker, history *catalog.History) (any, error) {
	version, err := findVersion(history, c.PathValue("version"))
	if err != nil {
		return nil, err
	}
	return nil, c.Update(func(tx *catalog.Tx) error { return tx.DeleteVersion(w.Key, version.ID) })
}
