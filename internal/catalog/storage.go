package catalog

import (
	"slices"
	"strings"
)

// An account's storage Workers run its KV, D1 and queues. Their code is Hearth's
// own, so a manifest has only the classes. Each is a group with
// its own processes, so that work in one cannot hold up another:
//
//	storage          queues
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

// IsKVOrD1 reports whether the key is that of a storage Worker for KV namespaces or for a database.
func (k WorkerKey) IsKVOrD1() bool { return k.IsDatabase() || k == KVStorageOf(k.Account()) }

// The Durable Object classes of storage Workers.
var (
	KVClass       = Class{ID: "kv", Name: "KVNamespace", SQLite: true}
	DatabaseClass = Class{ID: "d1", Name: "D1Database", SQLite: true}
	queueClass    = Class{ID: "queues", Name: "QueueShard", SQLite: true}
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

// Meter is the name under which what a resource stores is filed, and the use of it that comes from no Worker.
func (r *Resource) Meter() WorkerKey {
	switch r.Kind {
	case KindKV:
		return KVStorageOf(r.Account) + "-" + WorkerKey(r.ID)
	case KindR2:
		return StorageOf(r.Account) + "-r2-" + WorkerKey(r.ID)
	}
	return StorageFor(r)
}

// DescribeBuiltIn says in users' words what a built-in Worker or a resource's meter stands for. It returns "" for any other key.
func (s *Snapshot) DescribeBuiltIn(key WorkerKey) string {
	account := key.Account()
	switch key {
	case StorageOf(account):
		return "all queues"
	case KVStorageOf(account):
		return "all KV namespaces"
	case SessionsOf(account):
		return "remote bindings"
	}
	for _, kind := range []Kind{KindKV, KindD1, KindR2} {
		withoutID := Resource{Account: account, Kind: kind}
		if id, isOfKind := strings.CutPrefix(string(key), string(withoutID.Meter())); isOfKind {
			if r := s.Resource(account, kind, id); r != nil {
				return string(kind) + " " + r.Name
			}
			return "deleted " + string(kind) + " " + id
		}
	}
	return ""
}

// StorageFor names the storage Worker that has a resource.
func StorageFor(r *Resource) WorkerKey {
	if key, _ := r.separateWorker(); key != "" {
		return key
	}
	return StorageOf(r.Account)
}

// EnsureStorage makes the account's first storage Worker.
func (tx *Tx) EnsureStorage(account string) error {
	return tx.putStorage(Manifest{Format: documentFormat, Worker: StorageOf(account), Classes: []Class{queueClass}})
}

// putStorage makes a manifest the live version of its storage Worker.
func (tx *Tx) putStorage(m Manifest) error {
	id, err := tx.catalog.writeDocument(tx.ctx, m)
	if old := tx.Workers.Get(string(m.Worker)); err == nil && (old == nil || !old.Serves(id)) {
		put(tx, &tx.Workers, string(m.Worker), Worker{
			Key: m.Worker, Modified: tx.now, Live: []Traffic{{Version: string(id[:8]), Manifest: id, Percent: 100}},
			Classes: m.UniqueKeys(), LogRate: 1,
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
	for _, kind := range []Kind{KindClass, KindWorkflow, KindTerms} {
		for _, r := range slices.Collect(tx.Owned(account, kind, string(w.Key))) {
			tx.DeleteResource(r)
		}
	}
	for _, r := range tx.ConsumedBy(w.Key) {
		next := *r
		next.Queue = new(*r.Queue)
		next.Queue.Consumer = nil
		if err := tx.PutResource(&next); err != nil {
			return err
		}
	}
	return nil
}
