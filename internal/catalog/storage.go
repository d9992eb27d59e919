package catalog

import (
	"encoding/json"
	"slices"
)

// An account's storage Worker runs its KV, D1, R2, queues and cron triggers. Its
// code is Hearth's own, so its manifest has only the consumers and the schedules.

// StorageOf names an account's storage Worker. No Worker of the account's own can have this key.
func StorageOf(account string) WorkerKey { return WorkerKey(account + ":/storage") }

// IsStorage reports whether the key is a storage Worker's.
func (k WorkerKey) IsStorage() bool { return k == StorageOf(k.Account()) }

// StorageClasses are its Durable Object classes.
var StorageClasses = []Class{
	{ID: "kv", Name: "KVNamespace", SQLite: true}, {ID: "d1", Name: "D1Database", SQLite: true},
	{ID: "queues", Name: "QueueShard", SQLite: true}, {ID: "cron", Name: "Schedule", SQLite: true},
}

// The types of its bindings.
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

// StorageManifest is a storage Worker's version.
func StorageManifest(account string, bindings ...Binding) Manifest {
	return Manifest{Format: documentFormat, Worker: StorageOf(account), Classes: StorageClasses, Bindings: bindings}
}

// Schedule is the storage Worker's binding for a Worker's cron triggers.
func Schedule(w *Worker) Binding {
	return Binding{Name: "cron:" + w.Tag, Type: BindSchedule, Target: &Target{Service: w.Key.Name(), Params: w.Crons}}
}

// RefreshStorage makes the account's storage Worker, or a new version of it if
// the consumers or the cron triggers have changed.
func (tx *Tx) RefreshStorage(account string) error {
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
	id, err := tx.catalog.writeDocument(tx.ctx, m)
	if old := tx.Workers.Get(string(m.Worker)); err == nil && (old == nil || !old.Serves(id)) {
		put(tx, &tx.Workers, string(m.Worker), Worker{
			Key: m.Worker, Modified: tx.now, Live: []Traffic{{Version: string(id[:8]), Manifest: id, Percent: 100}},
			Classes: m.UniqueKeys(), Delivers: len(m.Bindings) > 0, LogRate: 1,
		})
	}
	return err
}

// dropState removes what a Worker that is being deleted owns and consumes.
func (tx *Tx) dropState(w *Worker) error {
	account := w.Key.Account()
	triggered := len(w.Crons) > 0
	for _, kind := range []Kind{KindClass, KindWorkflow} {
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
