package cfapi

import (
	"cmp"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/deploy"
	"github.com/hearth-workers/hearth/internal/runtime/python"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

const (
	// oldestDate is what Cloudflare gives an upload that names no compatibility date.
	oldestDate = "2021-11-02"
	maxCPU     = 300_000 // ms
)

// withoutEffect are the fields that cannot change a result: a list of npm packages, a billing plan,
// where the Worker had best run, and how long Durable Objects may keep old code, which here is seconds.
var withoutEffect = []string{"package_dependencies", "usage_model", "placement", "code_update_strategy"}

// withForm reads the request's form, and keeps an upload slot for as long as that is in use.
func (a *api) withForm(c *call, jsonField string, use func(*form) (deploy.Published, error)) (deploy.Published, error) {
	if err := catalog.CheckWorkerName(c.PathValue("script")); err != nil {
		return deploy.Published{}, err
	}
	release, err := a.uploads.Take(c.Ctx, c.Token.Account)
	if err != nil {
		return deploy.Published{}, err
	}
	defer release()
	f, err := readForm(c.Header.Get("Content-Type"), c.Body, jsonField, a.MaxBundle)
	if err != nil {
		return deploy.Published{}, err
	}
	defer c.Refresh()
	return use(f)
}

// upload is the way of a bundle, from the request's body to a version.
func (a *api) upload(c *call, goLive bool) (deploy.Published, error) {
	return a.withForm(c, "metadata", func(f *form) (deploy.Published, error) { return a.publish(c, c.key(), f, goLive) })
}

func (a *api) publish(c *call, key catalog.WorkerKey, f *form, goLive bool) (deploy.Published, error) {
	u, assetToken, err := parseUpload(f)
	if err == nil && assetToken != "" {
		u.Assets.Index, err = a.redeemAssets(c, assetToken)
	}
	if err != nil {
		return deploy.Published{}, err
	}
	return a.Deploys.Upload(c.Ctx, key, c.author(), u, goLive)
}

// parseUpload honours each field of an upload's metadata, or fails by its name.
func parseUpload(f *form) (u *deploy.Upload, assetToken string, err error) {
	u = &deploy.Upload{Manifest: catalog.Manifest{SourceMaps: f.sourceMaps}}
	fields := f.metadata
	err = cmp.Or(
		takeRuntime(fields, &u.Manifest),
		fields.take("keep_bindings", &u.KeepBindings),
		fields.take("annotations", &u.Annotations),
		takeExports(fields, u),
	)
	if err != nil {
		return nil, "", err
	}
	if u.Settings, err = takeSettings(fields); err != nil {
		return nil, "", err
	}
	if u.Migrations, err = takeMigrations(fields); err != nil {
		return nil, "", err
	}
	if u.Assets, assetToken, err = takeAssets(fields); err != nil {
		return nil, "", err
	}
	if err := takeCode(fields, f.files, u); err != nil {
		return nil, "", err
	}
	fields.skip(withoutEffect...)
	return u, assetToken, fields.refuseRest("")
}

// takeRuntime reads the compatibility settings and the limits.
func takeRuntime(fields fieldSet, m *catalog.Manifest) error {
	var limits fieldSet
	err := cmp.Or(
		fields.take("compatibility_date", &m.CompatibilityDate),
		fields.take("compatibility_flags", &m.CompatibilityFlags),
		fields.take("limits", &limits),
		limits.take("cpu_ms", &m.CPUMillis),
		limits.take("subrequests", &m.Subrequests),
		limits.refuseRest("limits."),
	)
	m.CompatibilityDate = cmp.Or(m.CompatibilityDate, oldestDate)
	switch {
	case err != nil:
		return err
	case m.CPUMillis < 0 || m.CPUMillis > maxCPU:
		return apierror.Rejected("limits.cpu_ms is %d; use 1 to %d", m.CPUMillis, maxCPU)
	case m.Subrequests < 0:
		return apierror.Rejected("limits.subrequests is %d; use 1 or more", m.Subrequests)
	}
	return nil
}

// emptyWorker stands behind assets that are uploaded with no code.
var emptyWorker = catalog.Module{
	Name:    "index.js",
	Type:    "application/javascript+module",
	Content: catalog.Content{Data: []byte("export default {}")},
}

// takeCode reads the bindings, some of which are files, and makes the other files the modules.
func takeCode(fields fieldSet, files []catalog.Module, u *deploy.Upload) (err error) {
	var mainModule, bodyPart string
	var bindings []fieldSet
	err = cmp.Or(fields.take("main_module", &mainModule), fields.take("body_part", &bodyPart),
		fields.take("bindings", &bindings))
	if err != nil {
		return err
	}
	if mainModule == "" && bodyPart == "" && len(files) == 0 {
		u.Assets.Alone = true
		mainModule = emptyWorker.Name
		files = []catalog.Module{emptyWorker}
	}
	m := &u.Manifest
	if m.Bindings, files, err = parseBindings(bindings, files); err != nil {
		return err
	}
	m.ServiceWorker = mainModule == ""
	m.Modules, err = orderModules(files, cmp.Or(mainModule, bodyPart), m.ServiceWorker)
	return err
}

// orderModules checks a bundle's files, and puts the main one first.
func orderModules(files []catalog.Module, main string, serviceWorker bool) ([]catalog.Module, error) {
	at := slices.IndexFunc(files, func(m catalog.Module) bool { return m.Name == main })
	// A part with no type is a plain field, not a file.
	stray := slices.IndexFunc(files, func(m catalog.Module) bool { return m.Type == "" && m.Name != main })
	switch {
	case stray >= 0:
		return nil, unknownField(files[stray].Name)
	case at < 0:
		return nil, apierror.Rejected("the upload has no file for its main_module or body_part, %.200q", main)
	case serviceWorker && len(files) > 1:
		return nil, apierror.Rejected(
			"a Worker in service-worker syntax has one script, not %d files. Write it as an ES module", len(files))
	}
	files[0], files[at] = files[at], files[0]
	isPython := !serviceWorker && files[0].Type == catalog.PythonType
	seen := map[string]bool{}
	for _, m := range files {
		name := path.Clean(m.Name)
		switch {
		case m.Type == "text/x-python-requirement":
			return nil, apierror.Rejected(
				"the upload asks for the package %.200q by name. List it in pyproject.toml, and deploy with pywrangler, which uploads its files", m.Name)
		case m.Type == catalog.PythonType && !isPython:
			return nil, apierror.Rejected("module %.200q is Python, and the main module is not. Make it a Worker of its own, and bind to that", m.Name)
		case !serviceWorker && !workerd.RunsModule(m.Type) && m.Type != catalog.PythonType:
			return nil, apierror.Rejected("module %.200q has the type %.100q, which Hearth does not support", m.Name, m.Type)
		case !fs.ValidPath(name) || name == "." || strings.ContainsRune(name, 0):
			return nil, apierror.Rejected(
				"module name %.200q must be a path inside the bundle. Set base_dir to a folder that holds every module", m.Name)
		case seen[name]:
			return nil, apierror.Rejected("the upload has two modules named %.200q", name)
		}
		seen[name] = true
	}
	if !isPython {
		return files, nil
	}
	modules, err := python.Pack(files)
	if err != nil {
		return nil, apierror.Rejected("%v", err)
	}
	return modules, nil
}
