package workerd

import (
	"fmt"
	"strconv"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// OwnBinding holds what the door needs. Hearth's code takes it out of env.
const OwnBinding = "__hearth"

// wrapped is a binding that a function of workers/modules.ts makes.
func wrapped(name, maker string, inner ...record) record {
	inner = append(inner, variant(bindingService, "line", designator(ViaBinding, "")), variant(bindingText, "name", name))
	return variant(bindingWrapped, name, fields(internalModule, maker, inner))
}

// wrappedByWorkerd is a binding that one of workerd's own modules makes around a service.
func wrappedByWorkerd(name, module string, service record) record {
	return variant(bindingWrapped, name, fields("cloudflare-internal:"+module, nil, []record{variant(bindingService, "fetcher", service)}))
}

// bindings returns a Worker's bindings, and the services that only they use.
func (p *Process) bindings(m *catalog.Manifest, around Surroundings) (records, services []record, err error) {
	for i, b := range m.Bindings {
		// workerd's own bindings send no ticket, so each has a service that says which it is.
		direct := func() record {
			services = append(services, p.directService(strconv.Itoa(i), b.Name))
			return designator(strconv.Itoa(i), "")
		}
		var r record
		switch b.Type {
		case catalog.BindPlainText, catalog.BindSecretText:
			r = variant(bindingText, b.Name, b.Text)
		case catalog.BindJSON, catalog.BindVersionMetadata:
			r = variant(bindingJSON, b.Name, b.Text)
		case catalog.BindTextBlob:
			r = variant(bindingText, b.Name, text(b.Data))
		case catalog.BindDataBlob:
			r = variant(bindingData, b.Name, data(b.Data))
		case catalog.BindService, catalog.BindDispatch, catalog.BindRateLimit, catalog.BindStoredSecret:
			r = wrapped(b.Name, b.Type)
		case catalog.BindKV:
			r = variant(bindingKV, b.Name, direct())
		case catalog.BindR2:
			r = variant(bindingR2, b.Name, direct())
		case catalog.BindQueue:
			r = variant(bindingQueue, b.Name, direct())
		case catalog.BindAssets:
			r = variant(bindingService, b.Name, direct())
		case catalog.BindD1:
			r = wrappedByWorkerd(b.Name, "d1-api", direct())
		case catalog.BindWorkflow:
			if m.Workflow(b.Target.ID) != nil && around.Cluster != nil {
				r = wrappedByWorkerd(b.Name, "workflows-api", workflowAPI(b.Target.ID))
			} else {
				r = wrappedByWorkerd(b.Name, "workflows-api", direct())
			}
		case catalog.BindObjects:
			if class := m.Class(b.Target.ID); class != nil {
				r = wrapped(b.Name, "ownObjects", classBinding("objects", class.Name, mainService), variant(bindingJSON, "hints", jsonText(around.Hints)))
			} else {
				r = wrapped(b.Name, "foreignObjects", classBinding("objects", foreignClass(b.Target.ID), idsService))
			}
		case catalog.BindWasm:
			if !m.ServiceWorker {
				return nil, nil, &StartError{fmt.Sprintf("binding %q is a Wasm module, which only service-worker syntax allows. Import the module", b.Name)}
			}
			continue // It is a module.
		default:
			return nil, nil, fmt.Errorf("binding %q has the type %q, which this release of Hearth does not know. Upgrade this node", b.Name, b.Type)
		}
		records = append(records, r)
	}
	if around.Cluster != nil {
		var exposed []record
		for _, class := range m.Classes {
			exposed = append(exposed, classBinding("class:"+class.ID, class.Name, mainService))
		}
		for _, workflow := range m.Workflows {
			exposed = append(exposed, variant(bindingService, "workflow:"+workflow.Name, workflowAPI(workflow.Name)))
		}
		records = append(records, wrapped(OwnBinding, "expose", exposed...))
	}
	return records, append(services, idsWorker(m)...), nil
}
