package workerd

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"strconv"

	"capnproto.org/go/capnp/v3"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/python"
	"github.com/hearth-workers/hearth/internal/runtime/workerd/schema"
)

// Headers by which the node tells an instance about a request.
const (
	// SchemeHeader is the scheme of request.url.
	SchemeHeader = "Hearth-Scheme"
	// CFHeader is request.cf, as JSON.
	CFHeader = "Hearth-Cf"
)

// Names of services in a config.
const (
	mainService           = "worker"
	assetsService         = "files"
	assetsThenShimService = "front"
)

// Socket is a way into a process. Its value is the place of its descriptor.
type Socket int

const (
	// FetchSocket leads to the Worker's static files, if it has any, and then to its fetch handler.
	FetchSocket Socket = iota
	// controlSocket leads to the entrypoint that answers the node's questions.
	controlSocket
	// ShimSocket leads to the shim, which runs any entrypoint as an invocation. See js/shim.ts.
	ShimSocket
	// AssetsThenShimSocket leads to the static files, if there are any, and then to the shim.
	AssetsThenShimSocket
	// AssetSocket leads to the static files alone.
	AssetSocket
	socketCount
)

func (s Socket) name() string { return "s" + strconv.Itoa(int(s)) }

// Attachments are what an instance has outside its process. They are empty for a deploy's check.
type Attachments struct {
	// GrantKey seals the stubs that it passes to other processes. See js/grants.ts.
	GrantKey []byte
	// Cluster is set for a host.
	Cluster *Cluster
	// Assets is the folder of its static files.
	Assets string
	// TraceRate is the share of requests for which it sends spans to the node.
	TraceRate float64
	// Observed makes it say which invocation each console line is from, and tell of its objects' invocations.
	Observed bool
	// Python is set for a Python Worker, in a deploy's check too.
	Python *python.Program
}

// config returns the message that tells the process what to run.
func (p *Process) config(m *catalog.Manifest, limits Limits, attached Attachments) (*capnp.Message, error) {
	services, err := p.services(m, attached)
	if err != nil {
		return nil, err
	}
	message, segment, err := capnp.NewMessage(capnp.MultiSegment(nil))
	if err != nil {
		return nil, err
	}
	root, err := schema.NewRootConfig(segment)
	if err != nil {
		return nil, err
	}
	root.SetStructuredLogging(true)
	extensions := []func(schema.Extension) error{p.engine.runtime.extension}
	if attached.Python != nil {
		extensions = append(extensions, pythonExtension(attached.Python))
	}
	err = errors.Join(
		setList(root.NewServices, services),
		setList(root.NewSockets, sockets(m)),
		setTexts(root.NewV8Flags, v8Flags(limits)...),
		setList(root.NewExtensions, extensions),
	)
	if attached.Cluster != nil {
		err = errors.Join(err, setStruct(root.NewCluster, p.connections.clusterConfig(attached.Cluster)))
	}
	if attached.TraceRate > 0 {
		err = errors.Join(err, setStruct(root.NewTracing, tracing(attached.TraceRate)))
	}
	return message, err
}

func (p *Process) services(m *catalog.Manifest, attached Attachments) (services []service, err error) {
	var main worker
	if m.Worker.IsStorage() {
		main, services = p.storageWorker(m, attached.Cluster)
	} else {
		main = worker{modules: modules(m, attached), date: m.CompatibilityDate, flags: compatibilityFlags(m)}
		main.bindings, services, err = p.bindings(m, attached.Cluster)
		if err != nil {
			return nil, err
		}
	}
	own, ownServices := p.ownBinding(m, attached)
	main.bindings = append(main.bindings, own)
	services = append(services, ownServices...)
	main.classes = m.Classes
	if attached.Cluster != nil {
		main.onDisk = true
		services = append(services, writableDisk(p.disk))
		if len(m.Workflows) > 0 {
			services = append(services, p.engine.runtime.workflowEngine(m))
		}
	}
	services = append(services,
		main.service(mainService),
		p.callService(ViaFetch),
		p.callService(ViaCache),
		p.callService(ViaBinding),
		closedInternet(),
	)
	if attached.TraceRate > 0 {
		services = append(services, p.callService(ViaTraces))
	}
	if m.Assets != nil {
		// A check has no files, and only reads the rules.
		folder := cmp.Or(attached.Assets, p.engine.empty)
		services = append(services,
			staticFiles(assetsService, m, folder, toEntrypoint(mainService, visitorsEntrypoint)),
			staticFiles(assetsThenShimService, m, folder, toEntrypoint(mainService, shimEntrypoint)),
		)
	}
	return services, nil
}

// closedInternet takes the place of the service that workerd would make by itself, and for which
// it would read every CA of the system. Nothing uses it, as all calls go through the node.
func closedInternet() service {
	const nowhere = "0.0.0.0/32"
	network := func(n schema.Network) error {
		return errors.Join(setTexts(n.NewAllow, nowhere), setTexts(n.NewDeny, nowhere))
	}
	return namedService("internet", func(s schema.Service) error { return setStruct(s.NewNetwork, network) })
}

// staticFiles serves a Worker's assets, and gives the other requests to next.
func staticFiles(name string, m *catalog.Manifest, folder string, next designator) service {
	assets := func(a schema.AssetsService) error {
		err := errors.Join(a.SetPath(folder), a.SetConfig(string(m.Assets.Config)))
		if !m.Assets.Alone {
			return errors.Join(err, setStruct(a.NewUserWorker, next))
		}
		// With no Worker behind it, the service cannot take these from one.
		return errors.Join(err,
			a.SetCompatibilityDate(m.CompatibilityDate),
			setTexts(a.NewCompatibilityFlags, m.CompatibilityFlags...),
		)
	}
	return namedService(name, func(s schema.Service) error { return setStruct(s.NewAssets, assets) })
}

func sockets(m *catalog.Manifest) (all []func(schema.Socket) error) {
	shim := toEntrypoint(mainService, shimEntrypoint)
	targets := [socketCount]designator{
		FetchSocket:          toEntrypoint(mainService, visitorsEntrypoint),
		controlSocket:        toEntrypoint(mainService, controlEntrypoint),
		ShimSocket:           shim,
		AssetsThenShimSocket: shim,
		AssetSocket:          shim,
	}
	if m.Assets != nil {
		targets[FetchSocket] = to(assetsService)
		targets[AssetsThenShimSocket] = to(assetsThenShimService)
		targets[AssetSocket] = toEntrypoint(assetsService, "AssetWorker")
	}
	for socket := range socketCount {
		options := func(o schema.HttpOptions) error {
			err := errors.Join(o.SetForwardedProtoHeader(SchemeHeader), o.SetCfBlobHeader(CFHeader))
			if socket == ShimSocket {
				err = errors.Join(err, o.SetCapnpConnectHost(shimRPCHost))
			}
			return err
		}
		all = append(all, func(s schema.Socket) error {
			return errors.Join(
				s.SetName(socket.name()),
				setStruct(s.NewHttp, options),
				setStruct(s.NewService, targets[socket]),
			)
		})
	}
	return all
}

// v8Flags makes V8 collect garbage before the memory limit is reached, not after.
// A finished request keeps native memory that V8 does not count, until the young
// generation is full. At its default size, that alone comes to 270 MB under load.
// One so small is collected faster without the help of other threads.
func v8Flags(limits Limits) []string {
	if limits.Memory == 0 {
		return nil
	}
	megabytes := limits.Memory >> 20
	return []string{
		fmt.Sprint("--max-old-space-size=", max(megabytes*3/4, 16)),
		fmt.Sprint("--max-semi-space-size=", min(max(megabytes/128, 1), 2)),
		"--no-parallel-scavenge",
	}
}

type moduleSetter = func(m schema.Worker_Module, content []byte) error

func asText(set func(schema.Worker_Module, string) error) moduleSetter {
	return func(m schema.Worker_Module, content []byte) error { return set(m, string(content)) }
}

// moduleTypes says, by media type, how a module's content goes into a config.
var moduleTypes = map[string]moduleSetter{
	"application/javascript+module": asText(schema.Worker_Module.SetEsModule),
	"text/javascript+module":        asText(schema.Worker_Module.SetEsModule),
	"application/javascript":        asText(schema.Worker_Module.SetCommonJsModule),
	"text/javascript":               asText(schema.Worker_Module.SetCommonJsModule),
	"text/plain":                    asText(schema.Worker_Module.SetText),
	"application/json":              asText(schema.Worker_Module.SetJson),
	"application/octet-stream":      schema.Worker_Module.SetData,
	"application/wasm":              schema.Worker_Module.SetWasm,
}

// RunsModule reports whether a module of this media type can be run.
func RunsModule(mediaType string) bool { return moduleTypes[mediaType] != nil }

func moduleOfType(name, mediaType string, content []byte) module {
	return namedModule(name, func(m schema.Worker_Module) error {
		if !RunsModule(mediaType) {
			return fmt.Errorf("module %q has the type %q, which this release of Hearth does not know. Upgrade this node",
				name, mediaType)
		}
		return moduleTypes[mediaType](m, content)
	})
}

// modules is the Worker's bundle, behind Hearth's entry module.
func modules(m *catalog.Manifest, attached Attachments) []module {
	all := []module{esModule(entryModule, entryCode(m, path.Clean(m.Modules[0].Name), attached))}
	files := m.Modules
	if attached.Python != nil {
		files = pythonModules(m, attached.Python)
	}
	for _, file := range files {
		mediaType := file.Type
		if m.ServiceWorker {
			mediaType = "text/plain" // js/classic.ts evaluates it.
		}
		all = append(all, moduleOfType(path.Clean(file.Name), mediaType, file.Data))
	}
	for i, b := range m.Bindings {
		if b.Type == catalog.BindWasm {
			all = append(all, moduleOfType(wasmModule(i), "application/wasm", b.Data))
		}
	}
	return all
}
