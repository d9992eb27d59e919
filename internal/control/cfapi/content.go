package cfapi

import (
	"bytes"
	"cmp"
	"maps"
	"mime/multipart"
	"net/http"
	"net/textproto"
	"slices"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/deploy"
	"github.com/hearth-workers/hearth/internal/control/rest"
	"github.com/hearth-workers/hearth/internal/runtime/python"
)

// These calls read or replace one half of the latest version: its code, or its settings.

func (a *api) routeContent() {
	for _, path := range []string{script, script + "/content/v2", inEnvironment + "/content/v2", userScript + "/content"} {
		a.route("GET "+path, rest.ReadWorkers, withWorker(a.getContent))
	}
	for _, path := range []string{script, userScript} {
		a.route("PUT "+path+"/content", rest.WriteWorkers, a.putContent)
		a.route("PATCH "+path+"/settings", rest.WriteWorkers, a.patchAllSettings)
	}
}

// getContent answers with a classic script as it is, and with modules as a form.
func (a *api) getContent(c *call, w *catalog.Worker) (any, error) {
	m, err := a.Catalog.LatestManifest(c.Ctx, w)
	if err != nil {
		return nil, err
	}
	if len(m.Modules) == 0 {
		return nil, apierror.NotFound("the Worker %q has no version yet. Upload one first", w.Key.Name())
	}
	files, err := a.uploadedFiles(c, m)
	if err != nil {
		return nil, err
	}
	main := files[0]
	if m.ServiceWorker {
		header := http.Header{"Content-Type": {"application/javascript"}}
		return rest.Download{Header: header, Body: bytes.NewReader(main.Data)}, nil
	}
	var body bytes.Buffer
	parts := multipart.NewWriter(&body)
	for _, file := range files {
		part, err := parts.CreatePart(textproto.MIMEHeader{
			"Content-Disposition": {multipart.FileContentDisposition(file.Name, file.Name)},
			"Content-Type":        {file.Type},
		})
		if err != nil {
			return nil, err
		}
		_, _ = part.Write(file.Data)
	}
	err = parts.Close()
	header := http.Header{"Content-Type": {parts.FormDataContentType()}, "Cf-Entrypoint": {main.Name}}
	return rest.Download{Header: header, Body: &body}, err
}

// uploadedFiles returns a version's modules as they came, with their content.
func (a *api) uploadedFiles(c *call, m *catalog.Manifest) ([]catalog.Module, error) {
	if err := a.Catalog.ReadContent(c.Ctx, m); err != nil {
		return nil, err
	}
	return python.Unpack(m.Modules)
}

func (a *api) putContent(c *call) (any, error) {
	published, err := a.withForm(c, "metadata", func(f *form) (deploy.Published, error) {
		mainModule := c.Header.Get("Cf-Worker-Main-Module-Part")
		bodyPart := c.Header.Get("Cf-Worker-Body-Part")
		fields := f.metadata
		err := cmp.Or(fields.take("main_module", &mainModule), fields.take("body_part", &bodyPart), fields.refuseRest(""))
		if err != nil {
			return deploy.Published{}, err
		}
		modules, err := orderModules(f.files, cmp.Or(mainModule, bodyPart), mainModule == "")
		if err != nil {
			return deploy.Published{}, err
		}
		return a.Deploys.Revise(c.Ctx, c.key(), c.author(), deploy.Revision{Edit: func(u *deploy.Upload) error {
			u.Manifest.Modules = modules
			u.Manifest.ServiceWorker = mainModule == ""
			u.Manifest.SourceMaps = f.sourceMaps
			u.Assets.Alone = false
			return nil
		}})
	})
	if err != nil {
		return nil, err
	}
	return viewUploaded(c, published)
}

// patchAllSettings deploys a new version, unless all that changes belongs to the Worker.
func (a *api) patchAllSettings(c *call) (any, error) {
	published, err := a.withForm(c, "settings", func(f *form) (none deploy.Published, err error) {
		if stray := slices.Concat(f.files, f.sourceMaps); len(stray) > 0 {
			return none, unknownField(stray[0].Name)
		}
		fields := f.metadata
		revision := deploy.Revision{Edit: func(u *deploy.Upload) error { return reviseSettings(maps.Clone(fields), u) }}
		revision.Settings, err = takeSettings(fields)
		if err = cmp.Or(err, fields.take("annotations", &revision.Annotations)); err != nil {
			return none, err
		}
		fields.skip(withoutEffect...)
		isGiven := func(name string) bool { return fields[name] != nil }
		if revision.Annotations == nil && !slices.ContainsFunc(versionFields, isGiven) {
			if err := fields.refuseRest(""); err != nil {
				return none, err
			}
			_, err = applySettings(c, revision.Settings)
			return none, err
		}
		return a.Deploys.Revise(c.Ctx, c.key(), c.author(), revision)
	})
	if err != nil {
		return nil, err
	}
	view, err := withWorker(a.getSettings)(c)
	return rest.Noted{Result: view, Notices: published.Notices}, err
}

// versionFields are those that reviseSettings reads.
var versionFields = []string{"compatibility_date", "compatibility_flags", "limits", "bindings", "migrations", "exports"}

// reviseSettings reads the fields that are given over those of the latest version.
func reviseSettings(fields fieldSet, u *deploy.Upload) (err error) {
	var bindings []fieldSet
	if err := cmp.Or(takeRuntime(fields, &u.Manifest), fields.take("bindings", &bindings)); err != nil {
		return err
	}
	if bindings != nil {
		// A client cannot read secrets, so it cannot send them back.
		u.KeepBindings = []string{catalog.BindSecretText}
		if u.Manifest.Bindings, _, err = parseBindings(bindings, nil); err != nil {
			return err
		}
	}
	if _, given := fields["exports"]; given {
		u.Manifest.Workflows = nil
	}
	u.Migrations, err = takeMigrations(fields)
	return cmp.Or(err, takeExports(fields, u), fields.refuseRest(""))
}
