package catalog

import (
	"encoding/json"
	"slices"
	"strings"
)

// An account's storage Workers run its KV, D1, queues and cron triggers. Their code is Hearth's
// own, so a manifest has only the classes, the consumers and the schedules. Each is a group with
// its own processes, so that work in one cannot hold up another:
//
//	storage          queues, cron triggers and rate limits
//	storage-kv       all KV namespaces
//	storage-d1-<ID>  one D1 database

// StorageOf names the first of an account's storage Workers. No Worker of the account's own can have such a key.
func StorageOf(account string) WorkerKey { return WorkerKey(account + ":/storage") }

// KVStorageOf names the one for its KV namespaces.
func KVStorageOf(account string) WorkerKey { return StorageOf(account) + "-kv" }

const databaseStorage = "-d1-"

// IsStorage reports whether the key is a storage Worker's.
func (k WorkerKey) IsStorage() bool {
	scope, name, _ := strings.Cut(string(k), "/")
	return strings.HasSuffix(scope, ":") && strings.HasPrefix(name, "storage")
}

// IsDatabase reports whether the key is that of a storage Worker which runs one D1 database.
func (k WorkerKey) IsDatabase() bool {
	return k.IsStorage() && strings.HasPrefix(k.Name(), "storage"+databaseStorage)
}

// The Durable Object classes of storage Workers.
var (
	KVClass       = Class{ID: "kv", Name: "KVNamespace", SQLite: true}
	DatabaseClass = Class{ID: "d1", Name: "D1Database", SQLite: true}
	queueClass    = Class{ID: "queues", Name: "QueueShard", SQLite: true}
	cronClass     = Class{ID: "cron", Name: "Schedule", SQLite: true}
)

// separateWorker returns the storage Worker that has a resource, and its classes.
// The key is empty if that is the first one.
func (r *Resource) separateWorker() (WorkerKey, []Class) {
	switch r.Kind {
	case KindKV:
		return KVStorageOf(r.Account), []Class{KVClass}
	case KindD1:
		return StorageOf(r.Account) + databaseStorage + WorkerKey(r.ID), []Class{DatabaseClass}
	}
	return "", nil
}

// StorageFor names the storage Worker that has a resource.
func StorageFor(r *Resource) WorkerKey {
	if key, _ := r.separateWorker(); key != "" {
		return key
	}
	return StorageOf(r.Account)
}

// The types of the first storage Worker's bindings.
const (
	// BindConsumer has a Delivery as its props.
	BindConsumer = "consumer"
	// BindSchedule has the cron expressions as its parameters.
	BindSchedule = "schedule"
)

// Delivery is how a queue's messages reach its consumer.
type Delivery struct {
	Queue       string           `json:"queue"`
	Log         string           `json:"log"`
	DeadLetters string           `json:"dead_letters,omitempty"`
	Settings    ConsumerSettings `json:"settings"`
}

// StorageManifest is a version of the first storage Worker.
func StorageManifest(account string, bindings ...Binding) Manifest {
	return Manifest{Format: documentFormat, Worker: StorageOf(account), Classes: []Class{queueClass, cronClass}, Bindings: bindings}
}

// Schedule is the storage Worker's binding for a Worker's cron triggers.
func Schedule(w *Worker) Binding {
	return Binding{Name: "cron:" + w.Tag, Type: BindSchedule, Target: &Target{Service: w.Key.Name(), Params: w.Crons}}
}

// RefreshStorage makes the account's first storage Worker, or a new version of it if
// the consumers or the cron triggers have changed.
func (tx *Tx) RefreshStorage(account string) error { return tx.putStorage(tx.triggerManifest(account)) }

// triggerManifest is StorageManifest with the account's consumers and cron triggers.
func (tx *Tx) triggerManifest(account string) Manifest {
	m := StorageManifest(account)
	for r := range tx.Owned(account, KindQueue, "") {
		if c := r.Queue.Consumer; c != nil && !r.Queue.Paused {
			d := Delivery{Queue: r.Name, Log: r.Queue.Log, Settings: c.Settings}
			if dead := tx.Resource(account, KindQueue, c.DeadLetters); dead != nil {
				d.DeadLetters = dead.Queue.Log
			}
			props, _ := json.Marshal(d)
			m.Bindings = append(m.Bindings, Binding{
				Name:   "queue:" + r.ID,
				Type:   BindConsumer,
				Target: &Target{Service: c.Worker, Props: props},
			})
		}
	}
	for _, w := range tx.Workers.Prefix(account + "/") {
		if len(w.Crons) > 0 {
			m.Bindings = append(m.Bindings, Schedule(w))
		}
	}
	return m
}

// putStorage makes a manifest the live version of its storage Worker.
func (tx *Tx) putStorage(m Manifest) error {
	id, err := tx.catalog.writeDocument(tx.ctx, m)
	if old := tx.Workers.Get(string(m.Worker)); err == nil && (old == nil || !old.Serves(id)) {
		put(tx, &tx.Workers, string(m.Worker), Worker{
			Key: m.Worker, Modified: tx.now, Live: []Traffic{{Version: string(id[:8]), Manifest: id, Percent: 100}},
			Classes: m.UniqueKeys(), Delivers: len(m.Bindings) > 0, LogRate: 1,
		})
	}
	return err
}

// addGroup makes the storage Worker of a resource, if that is not the first one and is not there yet.
func (tx *Tx) addGroup(r *Resource) error {
	key, classes := r.separateWorker()
	if key == "" || tx.Workers.Get(string(key)) != nil {
		return nil
	}
	return tx.putStorage(Manifest{Format: documentFormat, Worker: key, Classes: classes})
}

// dropDatabaseGroup removes the storage Worker of a D1 database that has been deleted.
func (tx *Tx) dropDatabaseGroup(r *Resource) {
	if key, _ := r.separateWorker(); key.IsDatabase() && tx.Workers.Get(string(key)) != nil {
		remove(tx, &tx.Workers, string(key))
	}
}

// dropState removes what a Worker that is being deleted owns and consumes.
func (tx *Tx) dropState(w *Worker) error {
	account := w.Key.Account()
	triggered := len(w.Crons) > 0
	for _, kind := range []Kind{KindClass, KindWorkflow, KindTerms} {
		for _, r := range slices.Collect(tx.Owned(account, kind, string(w.Key))) {
			tx.DeleteResource(r)
		}
	}
	for _, r := range slices.Collect(tx.Owned(account, KindQueue, "")) {
		if c := r.Queue.Consumer; c != nil && KeyOf(account, c.Worker) == w.Key {
			next := *r
			next.Queue = new(*r.Queue)
			triggered = true
			next.Queue.Consumer = nil
			if err := tx.PutResource(&next); err != nil {
				return err
			}
		}
	}
	if triggered {
		return tx.RefreshStorage(account)
	}
	return nil
}
