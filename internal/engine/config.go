package engine

import (
	"fmt"
	"path"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// Headers by which the node tells an instance about a request.
const (
	// SchemeHeader is the scheme of request.url.
	SchemeHeader = "Hearth-Scheme"
	// CFHeader is request.cf, as JSON.
	CFHeader = "Hearth-Cf"

	controlHeader = "Hearth-Control"
)

const (
	mainService   = "worker"
	fetchSocket   = "fetch"
	controlSocket = "control"
)

var moduleTypes = map[string]uint16{
	"application/javascript+module": moduleES,
	"text/javascript+module":        moduleES,
	"application/javascript":        moduleCommonJS,
	"text/javascript":               moduleCommonJS,
	"text/plain":                    moduleText,
	"application/octet-stream":      moduleData,
	"application/wasm":              moduleWasm,
	"application/json":              moduleJSON,
}

// RunsModule reports whether a module of this media type can be run.
func RunsModule(mediaType string) bool {
	_, ok := moduleTypes[mediaType]
	return ok
}

func (p *Process) config(m *catalog.Manifest, limits Limits) (record, error) {
	bindings, err := bindingRecords(m.Bindings)
	if err != nil {
		return record{}, err
	}
	worker := variant(workerModules, nil, m.CompatibilityDate, m.CompatibilityFlags, bindings,
		designator(ViaFetch, ""), nil, nil, designator(ViaCache, ""))
	control := designator(mainService, controlEntrypoint)
	if m.ServiceWorker {
		worker.data[0], worker.pointers[0] = workerScript, text(p.engine.runtime.classicScript(m.Modules[0].Data))
		control = designator(mainService, "")
	} else {
		worker.pointers[0] = moduleRecords(m.Modules)
	}
	return rootConfig(
		[]record{variant(serviceWorker, mainService, worker), callService(ViaFetch, p.calls.Addr().String()), callService(ViaCache, p.calls.Addr().String())},
		[]record{
			httpSocket(fetchSocket, fields(SchemeHeader, CFHeader), designator(mainService, "")),
			httpSocket(controlSocket, fields(), control),
		},
		v8Flags(limits),
		[]record{fields(runtimeModule, text(p.engine.runtime.modules))},
	), nil
}

// v8Flags makes V8 collect garbage before the memory limit is reached, not after.
func v8Flags(limits Limits) []string {
	if limits.Memory == 0 {
		return nil
	}
	return []string{fmt.Sprintf("--max-old-space-size=%d", max(limits.Memory>>20*3/4, 16))}
}

func moduleRecords(modules []catalog.Module) []record {
	records := []record{variant(moduleES, entryModule, text(entry(modules[0].Name)))}
	for _, m := range modules {
		tag := moduleTypes[m.Type]
		var content any = text(m.Data)
		if tag == moduleData || tag == moduleWasm {
			content = data(m.Data)
		}
		records = append(records, variant(tag, path.Clean(m.Name), content))
	}
	return records
}

func bindingRecords(bindings []catalog.Binding) ([]record, error) {
	records := make([]record, len(bindings))
	for i, b := range bindings {
		switch b.Type {
		case catalog.BindPlainText, catalog.BindSecretText:
			records[i] = variant(bindingText, b.Name, b.Text)
		case catalog.BindJSON, catalog.BindVersionMetadata:
			records[i] = variant(bindingJSON, b.Name, b.Text)
		case catalog.BindTextBlob:
			records[i] = variant(bindingText, b.Name, text(b.Data))
		case catalog.BindDataBlob:
			records[i] = variant(bindingData, b.Name, data(b.Data))
		case catalog.BindWasm:
			records[i] = variant(bindingWasm, b.Name, data(b.Data))
		default:
			return nil, fmt.Errorf("binding %q has the type %q, which this release of Hearth does not know. Upgrade this node", b.Name, b.Type)
		}
	}
	return records, nil
}
