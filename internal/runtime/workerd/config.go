package workerd

import (
	"cmp"
	"fmt"
	"path"
	"strconv"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// Headers by which the node tells an instance about a request.
const (
	// SchemeHeader is the scheme of request.url.
	SchemeHeader = "Hearth-Scheme"
	// CFHeader is request.cf, as JSON.
	CFHeader = "Hearth-Cf"
)

const (
	mainService  = "worker"
	filesService = "files"
)

// The sockets, in the order of their descriptors.
const (
	fetchSocket = iota
	controlSocket
	doorSocket
	frontSocket
	assetSocket
	socketCount
)

func socketName(socket int) string { return "s" + strconv.Itoa(socket) }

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

func (p *Process) config(m *catalog.Manifest, limits Limits, around Surroundings) (_ record, err error) {
	var w workerRecord
	var services []record
	if m.Worker.IsStorage() {
		w, services = p.storageWorker(m, around.Cluster != nil)
	} else {
		w = workerRecord{modules: moduleRecords(m), date: m.CompatibilityDate, flags: compatibilityFlags(m)}
		if w.bindings, services, err = p.bindings(m, around); err != nil {
			return record{}, err
		}
	}
	var cluster any
	if w.classes = m.Classes; around.Cluster != nil {
		const writable = 1
		cluster, w.onDisk = around.Cluster.record(), true
		services = append(services, variant(serviceDisk, diskService, variant(writable, p.disk)))
		if len(m.Workflows) > 0 {
			setting, service := workflowEngine(m)
			w.workflows, services = setting, append(services, service)
		}
	}
	services = append(services, w.service(mainService), p.callService(ViaFetch), p.callService(ViaCache), p.callService(ViaBinding))
	// workerd would make its own, and read every CA of the system for it. All calls go through the node.
	nowhere := []string{"0.0.0.0/32"}
	services = append(services, variant(serviceNetwork, "internet", fields(nowhere, nowhere)))

	plain, door := designator(mainService, ""), designator(mainService, doorEntrypoint)
	leads := [socketCount]record{plain, designator(mainService, controlEntrypoint), door, door, door}
	if m.Assets != nil {
		// A check has no files, and only reads the rules.
		folder := cmp.Or(around.Assets, p.engine.empty)
		services = append(services, assetService(filesService, m, folder, plain), assetService("front", m, folder, door))
		leads[fetchSocket], leads[frontSocket], leads[assetSocket] = designator(filesService, ""), designator("front", ""), designator(filesService, "AssetWorker")
	}
	sockets := make([]record, socketCount)
	for i, lead := range leads {
		options := fields(SchemeHeader, CFHeader)
		if i == doorSocket {
			options.pointers = append(options.pointers, nil, nil, doorHost)
		}
		sockets[i] = httpSocket(socketName(i), options, lead)
	}
	return rootConfig(services, sockets, v8Flags(limits), p.engine.runtime.extension(), cluster), nil
}

// assetService serves the files, and gives the other requests to the Worker.
func assetService(name string, m *catalog.Manifest, folder string, worker record) record {
	if m.Assets.Alone {
		return variant(serviceAssets, name, fields(folder, text(m.Assets.Config), nil, m.CompatibilityDate, m.CompatibilityFlags))
	}
	return variant(serviceAssets, name, fields(folder, text(m.Assets.Config), worker))
}

// v8Flags makes V8 collect garbage before the memory limit is reached, not after.
// A finished request keeps native memory that V8 does not count, until the young
// generation is full. At its default size, that alone comes to 270 MB under load.
func v8Flags(limits Limits) []string {
	if limits.Memory == 0 {
		return nil
	}
	megabytes := limits.Memory >> 20
	return []string{fmt.Sprint("--max-old-space-size=", max(megabytes*3/4, 16)), fmt.Sprint("--max-semi-space-size=", min(max(megabytes/128, 1), 2))}
}

func moduleRecords(m *catalog.Manifest) []record {
	records := []record{variant(moduleES, entryModule, entry(m, path.Clean(m.Modules[0].Name)))}
	for _, module := range m.Modules {
		tag := moduleTypes[module.Type]
		var content any = text(module.Data)
		if m.ServiceWorker {
			tag = moduleText
		} else if tag == moduleData || tag == moduleWasm {
			content = data(module.Data)
		}
		records = append(records, variant(tag, path.Clean(module.Name), content))
	}
	for i, b := range m.Bindings {
		if b.Type == catalog.BindWasm {
			records = append(records, variant(moduleWasm, wasmModule(i), data(b.Data)))
		}
	}
	return records
}
