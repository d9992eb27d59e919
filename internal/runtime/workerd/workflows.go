package workerd

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// A Workflow's instances are objects of an ordinary class, in a service beside the Worker. workerd has a
// setting of its own for that, workflowsEngine, but never closes an object that it has opened by way of that.

const instancesModule = "instances.js"

func workflowAPI(name string) designator {
	return withProps(toEntrypoint(workflowService, "WorkflowBinding"), map[string]string{"workflow": name})
}

// instancesBinding is the namespace of a Workflow's instances. Their class has its unique key for a name.
func instancesBinding(name, uniqueKey string) binding {
	return classBinding(name, uniqueKey, workflowService)
}

// workflowEngine is that service: js/instances.ts around an engine that ships in workerd.
func (c runtimeCode) workflowEngine(m *catalog.Manifest) service {
	w := worker{date: bundledDate, onDisk: true}
	// The engine acts on this flag for the Worker.
	const preserve, preserveSince = "workflows_preserve_non_retryable_error_message", "2026-05-14"
	if m.CompatibilityDate >= preserveSince || slices.Contains(m.CompatibilityFlags, preserve) {
		w.flags = []string{preserve}
	}
	entry := fmt.Appendf(nil, `import { engineFor } from %[1]q; export { WorkflowBinding } from %[1]q;`, instancesModule)
	settings := map[string]json.RawMessage{}
	for i, workflow := range m.Workflows {
		key := catalog.WorkflowKey(workflow.Name)
		entry = fmt.Appendf(entry, `const c%d = engineFor(%s); export { c%[1]d as %[3]s };`, i, jsonText(workflow.Name), jsonText(key))
		w.classes = append(w.classes, catalog.Class{ID: key, Name: key, SQLite: true})
		w.bindings = append(w.bindings,
			instancesBinding("workflow:"+workflow.Name, key),
			serviceBinding("run:"+workflow.Name, toEntrypoint(mainService, workflow.Class)),
		)
		if workflow.Settings != nil {
			settings[workflow.Name] = workflow.Settings
		}
	}
	w.modules = []module{esModule(entryModule, string(entry)), esModule(instancesModule, c.instances), bundledModule("workflows.js")}
	w.bindings = append(w.bindings, jsonBinding("WORKFLOWS", jsonText(settings)))
	return w.service(workflowService)
}
