package cfapi

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

// bindInherit stands for the latest version's binding of the same name.
const bindInherit = "inherit"

const (
	maxBindingName = 1024
	// maxVariables bounds the text of a version's vars and secrets together.
	maxVariables = 4 << 20
)

// parseBindings returns the bindings, and the files that none of them took.
func parseBindings(given []fieldSet, files []catalog.Module) ([]catalog.Binding, []catalog.Module, error) {
	bindings, taken := make([]catalog.Binding, len(given)), map[string]bool{}
	for i, fields := range given {
		b := &bindings[i]
		err := cmp.Or(fields.take("name", &b.Name), fields.take("type", &b.Type))
		var failure error
		switch b.Type {
		case catalog.BindPlainText, catalog.BindSecretText:
			err = cmp.Or(err, fields.take("text", &b.Text))
		case catalog.BindJSON:
			value := json.RawMessage("null")
			err = cmp.Or(err, fields.take("json", &value))
			b.Text = string(value)
		case catalog.BindWasm, catalog.BindTextBlob, catalog.BindDataBlob:
			var part string
			err = cmp.Or(err, fields.take("part", &part))
			at := slices.IndexFunc(files, func(m catalog.Module) bool { return m.Name == part })
			if at < 0 {
				return nil, nil, rejected("binding %.200q names the part %.200q, which the upload lacks", b.Name, part)
			}
			b.Content, taken[part] = files[at].Content, true
		case catalog.BindService:
			b.Target, failure = parseService(fields)
		case catalog.BindDispatch:
			b.Target, failure = parseDispatch(fields)
		case catalog.BindObjects, catalog.BindKV, catalog.BindD1, catalog.BindR2, catalog.BindQueue, catalog.BindWorkflow,
			catalog.BindRateLimit, catalog.BindStoredSecret, catalog.BindAssets:
			b.Target, failure = parseState(b.Type, fields)
		case catalog.BindVersionMetadata, bindInherit:
		default:
			err = cmp.Or(err, rejected("binding %.200q has the type %.100q, which Hearth does not support. Remove it from wrangler's config; see docs/compatibility.md", b.Name, b.Type))
		}
		if err = cmp.Or(err, failure, fields.refuseRest("bindings."+b.Name+".")); err != nil {
			return nil, nil, err
		}
	}
	return bindings, slices.DeleteFunc(files, func(m catalog.Module) bool { return taken[m.Name] }), nil
}

func findBinding(bindings []catalog.Binding, name string) int {
	return slices.IndexFunc(bindings, func(b catalog.Binding) bool { return b.Name == name })
}

// inherit fills in what an upload takes from the latest version.
func inherit(given []catalog.Binding, keep []string, latest []catalog.Binding) ([]catalog.Binding, error) {
	bindings, named := slices.Clone(given), map[string]bool{}
	old := map[string]catalog.Binding{}
	for _, b := range latest {
		old[b.Name] = b
	}
	for i, b := range bindings {
		if named[b.Name] = true; b.Type == bindInherit {
			var ok bool
			if bindings[i], ok = old[b.Name]; !ok {
				// Wrangler reads the name out of these words.
				return nil, problem(http.StatusBadRequest, codeInherit, "inherit binding '%s' is invalid: the latest version has no binding of that name", b.Name)
			}
		}
	}
	for _, b := range latest {
		if slices.Contains(keep, b.Type) && !named[b.Name] {
			bindings = append(bindings, b)
		}
	}
	return bindings, nil
}

// finishBindings checks a version's bindings, and gives it its own metadata.
func finishBindings(m *catalog.Manifest, tag string) error {
	seen, size := map[string]bool{}, 0
	for i := range m.Bindings {
		b := &m.Bindings[i]
		switch size += len(b.Name) + len(b.Text); {
		case b.Name == "" || len(b.Name) > maxBindingName || strings.ContainsRune(b.Name, 0):
			return rejected("binding name %.100q must be text of 1 to %d bytes", b.Name, maxBindingName)
		case b.Name == workerd.OwnBinding:
			return rejected("the binding name %q is Hearth's own. Rename it", b.Name)
		case seen[b.Name]:
			return rejected("there are two bindings named %q. Rename or remove one", b.Name)
		case size > maxVariables:
			return rejected("the Worker's vars and secrets come to over %d MiB. Move large values into the bundle", maxVariables>>20)
		case b.Type == catalog.BindVersionMetadata:
			text, _ := json.Marshal(object{"id": m.Version, "tag": tag, "timestamp": time.Now().UTC()})
			b.Text = string(text)
		}
		seen[b.Name] = true
	}
	return nil
}

// bindingViews never shows a secret's value.
func bindingViews(c *call, m *catalog.Manifest) []object {
	views := make([]object, len(m.Bindings))
	for i, b := range m.Bindings {
		views[i] = object{"name": b.Name, "type": b.Type}
		switch b.Type {
		case catalog.BindPlainText:
			views[i]["text"] = b.Text
		case catalog.BindJSON:
			views[i]["json"] = json.RawMessage(b.Text)
		case catalog.BindWasm, catalog.BindTextBlob, catalog.BindDataBlob:
			views[i]["part"] = b.Name
		default:
			targetView(c, b, views[i])
		}
	}
	return views
}
