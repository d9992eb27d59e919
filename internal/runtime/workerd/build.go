package workerd

import (
	"encoding/json"
	"errors"

	"capnproto.org/go/capnp/v3"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/workerd/schema"
)

// Cap'n Proto allocates a list at its full length before its items are written. So a config is
// first gathered as functions that each fill in one struct of package schema, and then written.
type (
	service = func(schema.Service) error
	module  = func(schema.Worker_Module) error
	binding = func(schema.Worker_Binding) error
	// designator says which service, and which of its entrypoints, something leads to.
	designator = func(schema.ServiceDesignator) error
)

// setStruct allocates a struct field, and fills it in.
func setStruct[T any](allocate func() (T, error), fill func(T) error) error {
	value, err := allocate()
	if err != nil {
		return err
	}
	return fill(value)
}

// setList allocates a list field, and fills in its items.
func setList[T ~capnp.StructKind](allocate func(int32) (capnp.StructList[T], error), items []func(T) error) error {
	list, err := allocate(int32(len(items)))
	for i := 0; i < len(items) && err == nil; i++ {
		err = items[i](list.At(i))
	}
	return err
}

func setTexts(allocate func(int32) (capnp.TextList, error), texts ...string) error {
	list, err := allocate(int32(len(texts)))
	for i := 0; i < len(texts) && err == nil; i++ {
		err = list.Set(i, texts[i])
	}
	return err
}

func jsonText(value any) string {
	encoded, _ := json.Marshal(value)
	return string(encoded)
}

// to leads to a service's default entrypoint.
func to(service string) designator {
	return func(d schema.ServiceDesignator) error { return d.SetName(service) }
}

func toEntrypoint(service, entrypoint string) designator {
	return func(d schema.ServiceDesignator) error {
		return errors.Join(d.SetName(service), d.SetEntrypoint(entrypoint))
	}
}

// withProps gives the entrypoint its ctx.props.
func withProps(target designator, props any) designator {
	return func(d schema.ServiceDesignator) error {
		return errors.Join(target(d), d.Props().SetJson(jsonText(props)))
	}
}

func namedService(name string, fill service) service {
	return func(s schema.Service) error { return errors.Join(s.SetName(name), fill(s)) }
}

func namedModule(name string, fill module) module {
	return func(m schema.Worker_Module) error { return errors.Join(m.SetName(name), fill(m)) }
}

func namedBinding(name string, fill binding) binding {
	return func(b schema.Worker_Binding) error { return errors.Join(b.SetName(name), fill(b)) }
}

func esModule(name, code string) module {
	return namedModule(name, func(m schema.Worker_Module) error { return m.SetEsModule(code) })
}

// bundledModule is one that ships inside workerd.
func bundledModule(name string) module {
	return namedModule(name, func(m schema.Worker_Module) error { return m.SetBundled("/workerd/" + name) })
}

func textBinding(name, text string) binding {
	return namedBinding(name, func(b schema.Worker_Binding) error { return b.SetText(text) })
}

func jsonBinding(name, text string) binding {
	return namedBinding(name, func(b schema.Worker_Binding) error { return b.SetJson(text) })
}

func serviceBinding(name string, target designator) binding {
	return namedBinding(name, func(b schema.Worker_Binding) error { return setStruct(b.NewService, target) })
}

// classBinding is a Durable Object namespace for a class of a service.
func classBinding(name, class, service string) binding {
	namespace := func(d schema.Worker_Binding_DurableObjectNamespaceDesignator) error {
		return errors.Join(d.SetClassName(class), d.SetServiceName(service))
	}
	return namedBinding(name, func(b schema.Worker_Binding) error {
		return setStruct(b.NewDurableObjectNamespace, namespace)
	})
}

// wrappedBinding is what an export of an internal module makes of the inner bindings.
func wrappedBinding(name, module, export string, inner ...binding) binding {
	wrapper := func(w schema.Worker_Binding_WrappedBinding) error {
		return errors.Join(w.SetModuleName(module), w.SetEntrypoint(export), setList(w.NewInnerBindings, inner))
	}
	return namedBinding(name, func(b schema.Worker_Binding) error { return setStruct(b.NewWrapped, wrapper) })
}

// worker is a Worker service. All that it sends goes to the node.
type worker struct {
	modules  []module
	date     string
	flags    []string
	bindings []binding
	classes  []catalog.Class
	// onDisk keeps its objects on the process's disk. Otherwise they are in memory.
	onDisk bool
	// staysOpen keeps its objects open for as long as the process runs.
	staysOpen bool
}

func (w worker) service(name string) service {
	return namedService(name, func(s schema.Service) error { return setStruct(s.NewWorker, w.fill) })
}

func (w worker) fill(out schema.Worker) error {
	var namespaces []func(schema.Worker_DurableObjectNamespace) error
	for _, class := range w.classes {
		namespaces = append(namespaces, func(n schema.Worker_DurableObjectNamespace) error {
			n.SetEnableSql(class.SQLite)
			n.SetPreventEviction(w.staysOpen)
			return errors.Join(n.SetClassName(class.Name), n.SetUniqueKey(class.ID))
		})
	}
	err := errors.Join(
		setList(out.NewModules, w.modules),
		out.SetCompatibilityDate(w.date),
		setTexts(out.NewCompatibilityFlags, w.flags...),
		setList(out.NewBindings, w.bindings),
		setStruct(out.NewGlobalOutbound, to(ViaFetch)),
		setStruct(out.NewCacheApiOutbound, to(ViaCache)),
		setList(out.NewDurableObjectNamespaces, namespaces),
	)
	if w.onDisk {
		err = errors.Join(err, out.DurableObjectStorage().SetLocalDisk(diskService))
	} else if len(w.classes) > 0 {
		out.DurableObjectStorage().SetInMemory()
	}
	return err
}
