package cfapi

import (
	"cmp"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

const (
	// oldestDate is what Cloudflare gives an upload that names no compatibility date.
	oldestDate = "2021-11-02"
	maxCPU     = 300_000 // ms
)

// draft is an upload that has been understood.
type draft struct {
	manifest    catalog.Manifest
	settings    settings
	annotations map[string]string
	migrations  *migrations
	exports     map[string]fieldSet
	assets      assetsDraft
	// alone is set for assets with no code.
	alone bool
	// keep names the types of binding that carry over from the latest version.
	keep []string
}

// parseUpload honours each field of an upload's metadata, or fails by its name.
func parseUpload(f *form) (*draft, error) {
	d := &draft{manifest: catalog.Manifest{SourceMaps: f.sourceMaps}}
	m, fields := &d.manifest, f.metadata
	var mainModule, bodyPart string
	var bindings []fieldSet
	var limits fieldSet
	err := cmp.Or(
		fields.take("main_module", &mainModule), fields.take("body_part", &bodyPart),
		fields.take("compatibility_date", &m.CompatibilityDate), fields.take("compatibility_flags", &m.CompatibilityFlags),
		fields.take("bindings", &bindings), fields.take("keep_bindings", &d.keep), fields.take("annotations", &d.annotations),
		fields.take("exports", &d.exports), fields.take("limits", &limits), limits.take("cpu_ms", &m.CPUMillis), limits.take("subrequests", &m.Subrequests), limits.refuseRest("limits."),
	)
	if err != nil {
		return nil, err
	}
	if d.settings, err = takeSettings(fields); err != nil {
		return nil, err
	}
	if d.migrations, err = takeMigrations(fields); err != nil {
		return nil, err
	}
	if d.assets, err = takeAssets(fields); err != nil {
		return nil, err
	}
	files := f.files
	if d.alone = mainModule == "" && bodyPart == "" && len(files) == 0; d.alone {
		mainModule = "index.js"
		files = []catalog.Module{{Name: mainModule, Type: "application/javascript+module", Content: catalog.Content{Data: []byte("export default {}")}}}
	}
	if m.Bindings, files, err = parseBindings(bindings, files); err != nil {
		return nil, err
	}
	// A list of npm packages, a billing plan, and how long Durable Objects may keep old code, which here is seconds.
	fields.skip("package_dependencies", "usage_model", "code_update_strategy")
	if err := fields.refuseRest(""); err != nil {
		return nil, err
	}
	if m.CPUMillis < 0 || m.CPUMillis > maxCPU {
		return nil, rejected("limits.cpu_ms is %d; use 1 to %d", m.CPUMillis, maxCPU)
	}
	if m.Subrequests < 0 {
		return nil, rejected("limits.subrequests is %d; use 1 or more", m.Subrequests)
	}
	m.CompatibilityDate, m.ServiceWorker = cmp.Or(m.CompatibilityDate, oldestDate), mainModule == ""
	m.Modules, err = orderModules(files, cmp.Or(mainModule, bodyPart), m.ServiceWorker)
	return d, err
}

// orderModules checks a bundle's files, and puts the main one first.
func orderModules(files []catalog.Module, main string, serviceWorker bool) ([]catalog.Module, error) {
	at := slices.IndexFunc(files, func(m catalog.Module) bool { return m.Name == main })
	switch {
	case at < 0:
		return nil, rejected("the upload has no file for its main_module or body_part, %.200q", main)
	case serviceWorker && len(files) > 1:
		return nil, rejected("a Worker in service-worker syntax has one script, not %d files. Write it as an ES module", len(files))
	}
	files[0], files[at] = files[at], files[0]
	seen := map[string]bool{}
	for _, m := range files {
		name := path.Clean(m.Name)
		switch {
		case strings.HasPrefix(m.Type, "text/x-python"):
			return nil, rejected("%.200q is Python. workerd would download its Python runtime at each node, and Hearth runs only what it has pinned and tested, so it has no Python Workers", m.Name)
		case !serviceWorker && !workerd.RunsModule(m.Type):
			return nil, rejected("module %.200q has the type %.100q, which Hearth does not support", m.Name, m.Type)
		case !fs.ValidPath(name) || name == "." || strings.ContainsRune(name, 0):
			return nil, rejected("module name %.200q must be a path inside the bundle. Set base_dir to a folder that holds every module", m.Name)
		case seen[name]:
			return nil, rejected("the upload has two modules named %.200q", name)
		}
		seen[name] = true
	}
	return files, nil
}
