package workerd

import (
	"encoding/json"

	"github.com/hearth-workers/hearth/internal/catalog"
)

const storageModule = "storage.js"

// storageWorker is workers/storage.ts around the engines that ship in workerd. The
// header of each says which bindings it takes.
func (p *Process) storageWorker(m *catalog.Manifest, clustered bool) (w workerRecord, services []record) {
	w = workerRecord{date: bundledDate, flags: []string{"service_binding_extra_handlers"}}
	w.modules = []record{variant(moduleES, entryModule, entry(m, storageModule)), variant(moduleES, storageModule, text(p.engine.runtime.storage))}
	for _, name := range []string{"kv.js", "d1.js", "r2.js", "queues.js", "cron.js", "ratelimit.js"} {
		w.modules = append(w.modules, bundled(name))
	}
	w.bindings = []record{
		classBinding("KV", "KVNamespace", mainService), classBinding("DATABASE", "D1Database", mainService),
		classBinding("SHARD", "QueueShard", mainService), classBinding("SCHEDULE", "Schedule", mainService),
		wrapped("CALL", "caller"), wrapped(OwnBinding, "expose", classBinding("class:", "D1Database", mainService)),
	}
	for binding, folder := range map[string]string{"BLOBS": "kv", "R2": "r2"} {
		if clustered {
			services = append(services, variant(serviceBucket, folder, fields(folder)))
			w.bindings = append(w.bindings, variant(bindingService, binding, designator(folder, "")))
		}
	}
	consumers, crons := map[string]any{}, map[string][]string{}
	for _, b := range m.Bindings {
		props := map[string]any{"binding": b.Name}
		if b.Type == catalog.BindSchedule {
			crons[b.Name] = b.Target.Params
		} else {
			var d catalog.Delivery
			_ = json.Unmarshal(b.Target.Props, &d)
			props["queue"], props["concurrency"] = d.Queue, d.Settings.Concurrency
			consumers[d.Log] = map[string]any{
				"consumer": b.Name, "maxBatchSize": d.Settings.BatchSize, "maxBatchTimeout": float64(d.Settings.WaitMillis) / 1000,
				"maxRetries": d.Settings.Retries, "retryDelay": d.Settings.RetryDelay, "deadLetterQueue": d.DeadLetters,
			}
		}
		w.bindings = append(w.bindings, variant(bindingService, b.Name, withProps(mainService, "Trigger", props)))
	}
	w.bindings = append(w.bindings, variant(bindingJSON, "CONSUMERS", jsonText(consumers)), variant(bindingJSON, "CRONS", jsonText(crons)),
		variant(bindingJSON, "LIVE", jsonText(clustered)))
	return w, services
}
