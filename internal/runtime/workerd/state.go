package workerd

import (
	"encoding/json"
	"slices"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// Surroundings are what an instance has outside its process. They are empty for a deploy's check.
type Surroundings struct {
	// Cluster is set for a stateful Worker.
	Cluster *Cluster
	// Assets is the folder of its static files.
	Assets string
	// Hints is set if a location hint could lead to another data center.
	Hints bool
}

// Cluster is how an instance joins its group.
type Cluster struct {
	// Endpoint, Bucket and AccessKey reach the gateway.
	Endpoint, Bucket, AccessKey string
	// Host is the address at which the group's other instances reach this one, and Secret what they share.
	Host, Secret string
}

const (
	diskService     = "disk"
	idsService      = "ids"
	workflowService = "workflows"
	// bundledDate is the compatibility date that workerd gives its own Workers.
	bundledDate = "2026-01-01"
)

func (c *Cluster) record() record {
	options := []string{"aws_endpoint=" + c.Endpoint, "aws_region=auto", "aws_access_key_id=" + c.AccessKey, "aws_secret_access_key=unused"}
	return fields("s3://"+c.Bucket, options, c.Host+":0", c.Secret)
}

// workerRecord is a Worker whose objects, if it has any, are on the process's disk, or else in memory.
type workerRecord struct {
	modules  []record
	date     string
	flags    []string
	bindings []record
	classes  []catalog.Class
	onDisk   bool
	// workflows is its engine, or nil.
	workflows any
}

func (w workerRecord) service(name string) record {
	const sql, inMemory, localDisk = 2, 1, 2
	var classes []record
	for _, c := range w.classes {
		class := fields(c.Name, c.ID)
		if c.SQLite {
			class.data[1] = sql
		}
		classes = append(classes, class)
	}
	r := variant(workerModules, w.modules, w.date, w.flags, w.bindings, designator(ViaFetch, ""), classes, nil, designator(ViaCache, ""),
		nil, nil, nil, nil, nil, nil, nil, w.workflows)
	if w.onDisk {
		r.data[1], r.pointers[8] = localDisk, diskService
	} else if len(classes) > 0 {
		r.data[1] = inMemory
	}
	return variant(serviceWorker, name, r)
}

func bundled(name string) record { return variant(moduleBundled, name, "/workerd/"+name) }

func jsonText(value any) text {
	encoded, _ := json.Marshal(value)
	return encoded
}

func withProps(service, entrypoint string, props any) record {
	const asJSON = 1
	return variant(asJSON, service, entrypoint, jsonText(props))
}

func classBinding(name, class, service string) record {
	return variant(bindingClass, name, fields(class, service))
}

// idsWorker has other Workers' classes by their keys alone, so that workerd works out their objects' IDs.
func idsWorker(m *catalog.Manifest) (services []record) {
	w := workerRecord{date: bundledDate}
	code := []byte("class Foreign {}")
	for _, b := range m.Bindings {
		id := ""
		if b.Type == catalog.BindObjects && m.Class(b.Target.ID) == nil {
			id = b.Target.ID
		}
		if id != "" && !slices.ContainsFunc(w.classes, func(c catalog.Class) bool { return c.ID == id }) {
			w.classes = append(w.classes, catalog.Class{ID: id, Name: foreignClass(id)})
			code = append(code, "export { Foreign as "+foreignClass(id)+" };"...)
		}
	}
	if w.modules = []record{variant(moduleES, "ids.js", text(code))}; len(w.classes) > 0 {
		services = append(services, w.service(idsService))
	}
	return services
}

func foreignClass(id string) string { return "C" + id }

func workflowAPI(name string) record {
	return withProps(workflowService, "WorkflowBinding", map[string]string{"workflow": name})
}

// workflowEngine returns the Worker's setting, and the service that it names.
func workflowEngine(m *catalog.Manifest) (setting, service record) {
	w := workerRecord{modules: []record{bundled("workflows.js")}, date: bundledDate, onDisk: true}
	// The engine acts on this flag for the Worker.
	const preserve, preserveSince = "workflows_preserve_non_retryable_error_message", "2026-05-14"
	if m.CompatibilityDate >= preserveSince || slices.Contains(m.CompatibilityFlags, preserve) {
		w.flags = []string{preserve}
	}
	var workflows []record
	settings := map[string]json.RawMessage{}
	for _, workflow := range m.Workflows {
		workflows = append(workflows, fields(workflow.Class, workflow.Name, workflowAPI(workflow.Name)))
		w.bindings = append(w.bindings, classBinding("workflow:"+workflow.Name, catalog.WorkflowKey(workflow.Name), mainService))
		if workflow.Settings != nil {
			settings[workflow.Name] = workflow.Settings
		}
	}
	w.bindings = append(w.bindings, variant(bindingJSON, "WORKFLOWS", jsonText(settings)))
	return fields(designator(workflowService, "Engine"), workflows), w.service(workflowService)
}
