package workerd

import (
	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/workerd/schema"
)

const storageModule = "storage.js"

// engineBindings has the name under which each class's engine looks for it.
var engineBindings = map[string]string{"KVNamespace": "KV", "D1Database": "DATABASE", "QueueShard": "SHARD"}

// storageWorker is js/storage.ts around the engines that ship in workerd. The comment at the
// top of each engine's source says which bindings it takes. cluster is set in a host.
func (p *Process) storageWorker(m *catalog.Manifest, cluster *Cluster) (w worker, services []service) {
	w = worker{date: bundledDate, flags: []string{"service_binding_extra_handlers"}}
	// Opening one again would take a round trip to the store. A host that fills with them is handed over.
	w.staysOpen = m.Worker.IsKVOrD1()
	w.modules = []module{
		esModule(entryModule, entryCode(m, storageModule, Attachments{Cluster: cluster})),
		esModule(storageModule, p.engine.runtime.storage),
	}
	for _, name := range []string{"kv.js", "d1.js"} {
		w.modules = append(w.modules, bundledModule(name))
	}
	w.bindings = []binding{hearthBinding("CALL", "caller")}
	for _, class := range m.Classes {
		w.bindings = append(w.bindings, classBinding(engineBindings[class.Name], class.Name, mainService))
	}
	if cluster != nil {
		services = []service{bucketFolder("kv")}
		w.bindings = append(w.bindings, serviceBinding("BLOBS", to("kv")))
	}
	return w, services
}

// bucketFolder is a service for the files in one folder of the group's bucket.
func bucketFolder(folder string) service {
	bucket := func(b schema.ClusterBucket) error { return b.SetPath(folder) }
	return namedService(folder, func(s schema.Service) error { return setStruct(s.NewBucket, bucket) })
}
