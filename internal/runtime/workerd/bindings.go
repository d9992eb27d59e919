package workerd

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/workerd/schema"
)

// OwnBinding tells the shim of its own Worker. Hearth's code takes it out of env.
const OwnBinding = "__hearth"

// WorkflowManager, followed by a Workflow's name, is the entrypoint of a host that js/workflows.ts makes for it.
const WorkflowManager = "manage:"

// hearthBinding is a binding that an export of js/modules.ts makes. It gets its own name, and a way to the node.
func hearthBinding(name, export string, inner ...binding) binding {
	inner = append(inner, serviceBinding("node", to(ViaBinding)), textBinding("name", name))
	return wrappedBinding(name, internalModule, export, inner...)
}

// serviceStub is a binding that takes fetch() and RPC calls.
func serviceStub(name string, direct designator) binding {
	return hearthBinding(name, "service", serviceBinding("direct", direct))
}

// workerdBinding is a binding that one of workerd's own modules makes around a service.
func workerdBinding(name, module string, target designator, inner ...binding) binding {
	inner = append(inner, serviceBinding("fetcher", target))
	return wrappedBinding(name, "cloudflare-internal:"+module, "default", inner...)
}

// bindings returns a Worker's bindings, and the services that only they use. cluster is nil but in a host.
func (p *Process) bindings(m *catalog.Manifest, cluster *Cluster) (all []binding, services []service, err error) {
	for i, b := range m.Bindings {
		if b.Type == catalog.BindWasm && m.ServiceWorker {
			continue // It is one of the modules.
		}
		// workerd's own bindings do not say which they are when they call, so each gets a service that does.
		ownService := func() designator {
			services = append(services, p.directService(strconv.Itoa(i), b.Name))
			return to(strconv.Itoa(i))
		}
		made, err := makeBinding(m, b, cluster, ownService)
		if err != nil {
			return nil, nil, err
		}
		all = append(all, made)
	}
	return all, append(services, idsWorker(m)...), nil
}

func makeBinding(
	m *catalog.Manifest, b catalog.Binding, cluster *Cluster, ownService func() designator,
) (binding, error) {
	// native makes one of the binding types that workerd has built in, which lead to a service.
	native := func(allocate func(schema.Worker_Binding) (schema.ServiceDesignator, error)) binding {
		target := ownService()
		return namedBinding(b.Name, func(out schema.Worker_Binding) error {
			return setStruct(func() (schema.ServiceDesignator, error) { return allocate(out) }, target)
		})
	}
	if b.Raw && (b.Kind() != "" || b.Type == catalog.BindSupplied || b.Type == catalog.BindWorkflow) {
		return serviceStub(b.Name, ownService()), nil
	}
	switch b.Type {
	case catalog.BindPlainText, catalog.BindSecretText:
		return textBinding(b.Name, b.Text), nil
	case catalog.BindJSON, catalog.BindVersionMetadata:
		return jsonBinding(b.Name, b.Text), nil
	case catalog.BindTextBlob:
		return textBinding(b.Name, string(b.Data)), nil
	case catalog.BindDataBlob:
		return namedBinding(b.Name, func(out schema.Worker_Binding) error { return out.SetData(b.Data) }), nil
	case catalog.BindService:
		return serviceStub(b.Name, ownService()), nil
	case catalog.BindDispatch, catalog.BindRateLimit, catalog.BindStoredSecret:
		return hearthBinding(b.Name, b.Type), nil
	case catalog.BindKV:
		return native(schema.Worker_Binding.NewKvNamespace), nil
	case catalog.BindR2:
		return native(schema.Worker_Binding.NewR2Bucket), nil
	case catalog.BindQueue:
		return native(schema.Worker_Binding.NewQueue), nil
	case catalog.BindAssets:
		return native(schema.Worker_Binding.NewService), nil
	case catalog.BindD1:
		return workerdBinding(b.Name, "d1-api", ownService()), nil
	case catalog.BindWorkflow:
		if m.Workflow(b.Target.ID) != nil && cluster != nil {
			return workerdBinding(b.Name, "workflows-api", workflowAPI(b.Target.ID)), nil
		}
		return workerdBinding(b.Name, "workflows-api", ownService()), nil
	case catalog.BindObjects:
		return objectsBinding(m, b, cluster), nil
	case catalog.BindHyperdrive:
		inner := []binding{textBinding("id", b.Target.ID), jsonBinding("scheme", string(b.Target.Props))}
		return wrappedBinding(b.Name, hyperdriveModule, "default", inner...), nil
	case catalog.BindLoader:
		return namedBinding(b.Name, func(out schema.Worker_Binding) error {
			out.SetWorkerLoader()
			return nil
		}), nil
	case catalog.BindSupplied:
		return suppliedBinding(b, ownService), nil
	case catalog.BindWasm:
		return nil, &StartError{fmt.Sprintf(
			"binding %q is a Wasm module, which only service-worker syntax allows. Import the module", b.Name)}
	}
	return nil, fmt.Errorf(
		"binding %q has the type %q, which this release of Hearth does not know. Upgrade this node", b.Name, b.Type)
}

// suppliedBinding is the class that a Worker would have at Cloudflare, if workerd has that. It then
// speaks Cloudflare's protocol to the supplier. Any other is a stub for the supplier itself.
func suppliedBinding(b catalog.Binding, ownService func() designator) binding {
	switch b.Target.ID {
	case "ai":
		return workerdBinding(b.Name, "ai-api", ownService())
	case "images":
		return workerdBinding(b.Name, "images-api", ownService())
	case "browser":
		return workerdBinding(b.Name, "br-api", ownService())
	case "vectorize":
		var settings struct {
			Index string `json:"index_name"`
		}
		_ = json.Unmarshal(b.Target.Props, &settings)
		return workerdBinding(b.Name, "vectorize-api", ownService(),
			textBinding("indexId", settings.Index), textBinding("indexVersion", "v2"), jsonBinding("useNdJson", "true"))
	case "analytics_engine":
		return hearthBinding(b.Name, b.Target.ID)
	}
	return serviceStub(b.Name, ownService())
}

func objectsBinding(m *catalog.Manifest, b catalog.Binding, cluster *Cluster) binding {
	class := m.Class(b.Target.ID)
	if class == nil {
		return hearthBinding(b.Name, "objects", classBinding("objects", foreignClass(b.Target.ID), idsService))
	}
	return wrappedBinding(b.Name, internalModule, "objects", append(reachOfOwnObjects(cluster),
		serviceBinding("node", to(ViaBinding)),
		textBinding("name", catalog.ClassBinding(class.ID)),
		classBinding("objects", class.Name, mainService),
	)...)
}

// reachOfOwnObjects has the settings of the type Reach in js/objects.ts.
func reachOfOwnObjects(cluster *Cluster) []binding {
	return []binding{
		jsonBinding("isHere", jsonText(cluster != nil)),
		jsonBinding("hints", jsonText(cluster != nil && cluster.LocationHints)),
	}
}

// ownBinding has what js/own.ts needs. It comes with the services that only it uses.
func (p *Process) ownBinding(m *catalog.Manifest, attached Attachments) (_ binding, services []service) {
	inner := append(reachOfOwnObjects(attached.Cluster),
		textBinding("worker", string(m.Worker)),
		textBinding("key", hex.EncodeToString(attached.GrantKey)),
	)
	classes := map[string]string{}
	for _, class := range m.Classes {
		// A storage Worker's engines call their objects by themselves.
		if !m.Worker.IsStorage() {
			classes[class.Name] = catalog.ClassBinding(class.ID)
			inner = append(inner, classBinding(classes[class.Name], class.Name, mainService))
		}
	}
	inner = append(inner, jsonBinding("classes", jsonText(classes)))
	if attached.Python != nil {
		inner = append(inner, pythonBinding(attached.Python))
	}
	if attached.Cluster != nil {
		probed := m.UniqueKeys()[0]
		if class := m.Class(probed); class != nil {
			inner = append(inner, classBinding("probed", class.Name, mainService))
		} else {
			inner = append(inner, instancesBinding("probed", probed))
		}
	}
	for _, workflow := range m.Workflows {
		if attached.Cluster == nil {
			name := catalog.WorkflowBinding(workflow.Name)
			services = append(services, p.directService(name, name))
			inner = append(inner, workerdBinding("export:"+workflow.Class, "workflows-api", to(name)))
			continue
		}
		inner = append(inner,
			workerdBinding("export:"+workflow.Class, "workflows-api", workflowAPI(workflow.Name)),
			serviceBinding(catalog.WorkflowBinding(workflow.Name), workflowAPI(workflow.Name)),
			wrappedBinding(WorkflowManager+workflow.Name, workflowsModule, "default",
				serviceBinding("engine", workflowAPI(workflow.Name)),
				instancesBinding("objects", catalog.WorkflowKey(workflow.Name)),
			))
	}
	return hearthBinding(OwnBinding, "describeOwn", inner...), services
}
