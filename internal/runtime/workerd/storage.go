package workerd

import (
	"encoding/json"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/workerd/schema"
)

const storageModule = "storage.js"

// engineBindings has the name under which each class's engine looks for it.
var engineBindings = map[string]string{"KVNamespace": "KV", "D1Database": "DATABASE", "QueueShard": "SHARD", "Schedule": "SCHEDULE"}

// storageWorker is js/storage.ts around the engines that ship in workerd. The comment at the
// top of each engine's source says which bindings it takes. clustered is set in a host.
func (p *Process) storageWorker(m *catalog.Manifest, clustered bool) (w worker, services []service) {
	w = worker{date: bundledDate, flags: []string{"service_binding_extra_handlers"}}
	w.modules = []module{
		esModule(entryModule, entryCode(m, storageModule, Attachments{})),
		esModule(storageModule, p.engine.runtime.storage),
	}
	for _, name := range []string{"kv.js", "d1.js", "queues.js", "cron.js", "ratelimit.js"} {
		w.modules = append(w.modules, bundledModule(name))
	}
	w.bindings = []binding{
		hearthBinding("CALL", "caller"),
		jsonBinding("LIVE", jsonText(clustered)),
	}
	for _, class := range m.Classes {
		w.bindings = append(w.bindings, classBinding(engineBindings[class.Name], class.Name, mainService))
	}
	if clustered {
		services = []service{bucketFolder("kv")}
		w.bindings = append(w.bindings, serviceBinding("BLOBS", to("kv")))
	}
	w.bindings = append(w.bindings, triggerBindings(m)...)
	return w, services
}

// bucketFolder is a service for the files in one folder of the group's bucket.
func bucketFolder(folder string) service {
	bucket := func(b schema.ClusterBucket) error { return b.SetPath(folder) }
	return namedService(folder, func(s schema.Service) error { return setStruct(s.NewBucket, bucket) })
}

// consumerSettings is a queue's consumer in the form of workerd's engine.
type consumerSettings struct {
	Binding         string  `json:"consumer"`
	MaxBatchSize    int     `json:"maxBatchSize"`
	MaxBatchTimeout float64 `json:"maxBatchTimeout"` // seconds
	MaxRetries      int     `json:"maxRetries"`
	RetryDelay      int     `json:"retryDelay"`
	DeadLetterQueue string  `json:"deadLetterQueue"`
}

// triggerBindings leads each queue's batches and each cron trigger's ticks to the Worker that handles them.
func triggerBindings(m *catalog.Manifest) (all []binding) {
	consumers := map[string]consumerSettings{}
	crons := map[string][]string{}
	for _, b := range m.Bindings {
		props := map[string]any{"binding": b.Name}
		if b.Type == catalog.BindSchedule {
			crons[b.Name] = b.Target.Params
		} else {
			var d catalog.Delivery
			_ = json.Unmarshal(b.Target.Props, &d)
			props["queue"] = d.Queue
			props["concurrency"] = d.Settings.Concurrency
			consumers[d.Log] = consumerSettings{
				Binding:         b.Name,
				MaxBatchSize:    d.Settings.BatchSize,
				MaxBatchTimeout: float64(d.Settings.WaitMillis) / 1000,
				MaxRetries:      d.Settings.Retries,
				RetryDelay:      d.Settings.RetryDelay,
				DeadLetterQueue: d.DeadLetters,
			}
		}
		all = append(all, serviceBinding(b.Name, withProps(toEntrypoint(mainService, "Trigger"), props)))
	}
	return append(all, jsonBinding("CONSUMERS", jsonText(consumers)), jsonBinding("CRONS", jsonText(crons)))
}
