package catalog

import (
	"cmp"
	"context"
	"iter"
	"reflect"
	"slices"
)

// Queue is a queue's settings. The object that runs the queue keeps a copy, which package queues sends.
type Queue struct {
	// Log names its messages in workerd.
	Log    string `json:"log"`
	Delay  int    `json:"delay,omitempty"`
	Paused bool   `json:"paused,omitempty"`
	// Retention is in seconds, or 0 for defaultMessageRetention.
	Retention int       `json:"retention,omitempty"`
	Consumer  *Consumer `json:"consumer,omitempty"`
	// Revision rises with each change that the object must know of. Unsent is set until the object has that revision.
	Revision int64 `json:"revision,omitempty"`
	Unsent   bool  `json:"unsent,omitempty"`
}

// defaultMessageRetention is Cloudflare's, in seconds.
const defaultMessageRetention = 4 * 24 * 60 * 60

// KeepsFor is how many seconds a message is kept.
func (q *Queue) KeepsFor() int { return cmp.Or(q.Retention, defaultMessageRetention) }

// Consumer is what gets a queue's messages.
type Consumer struct {
	ID string `json:"id"`
	// Worker is empty for a consumer that pulls messages over HTTP.
	Worker string `json:"worker"`
	// DeadLetters is a queue's ID.
	DeadLetters string           `json:"dead_letters,omitempty"`
	Settings    ConsumerSettings `json:"settings"`
}

// Pulls reports whether there is a consumer, and that is no Worker.
func (c *Consumer) Pulls() bool { return c != nil && c.Worker == "" }

// ConsumerSettings have the names of Cloudflare's API.
type ConsumerSettings struct {
	BatchSize        int `json:"batch_size"`
	WaitMillis       int `json:"max_wait_time_ms"`
	Retries          int `json:"max_retries"`
	RetryDelay       int `json:"retry_delay"`
	Concurrency      int `json:"max_concurrency,omitempty"`
	VisibilityMillis int `json:"visibility_timeout_ms,omitempty"`
}

// reviseQueue begins a new revision if r is a queue whose object must be told of a change. old is nil for a new resource.
func (r *Resource) reviseQueue(old *Resource) {
	if r.Queue == nil {
		return
	}
	before := &Queue{}
	if old != nil {
		before = old.Queue
	}
	next := *r.Queue
	next.Revision = before.Revision
	next.Unsent = before.Unsent
	isRenamed := old != nil && old.Name != r.Name
	if isRenamed || next.Paused != before.Paused || next.KeepsFor() != before.KeepsFor() || !reflect.DeepEqual(next.Consumer, before.Consumer) {
		next.Revision++
		next.Unsent = true
	}
	r.Queue = &next
}

// ConsumedBy returns the queues whose messages go to a Worker.
func (s *Snapshot) ConsumedBy(worker WorkerKey) (queues []*Resource) {
	for r := range s.Owned(worker.Account(), KindQueue, "") {
		if c := r.Queue.Consumer; c != nil && KeyOf(r.Account, c.Worker) == worker {
			queues = append(queues, r)
		}
	}
	return queues
}

// UnsentQueues gives every account's queues whose objects may not have their settings.
func (s *Snapshot) UnsentQueues() iter.Seq[*Resource] {
	return func(yield func(*Resource) bool) {
		for _, r := range s.Resources.Prefix("") {
			if r.Queue != nil && r.Queue.Unsent && !yield(r) {
				return
			}
		}
	}
}

// editQueue changes a queue's row, if there still is one, without it counting as modified.
func (tx *Tx) editQueue(account, id string, edit func(*Queue)) {
	if old := tx.Resource(account, KindQueue, id); old != nil {
		next := *old
		next.Queue = new(*old.Queue)
		edit(next.Queue)
		put(tx, &tx.Resources, resourceKey(account, KindQueue, id), next)
	}
}

// ConfirmQueue records that a queue's settings were sent, and which revision its object then had.
func (c *Catalog) ConfirmQueue(ctx context.Context, sent *Resource, held int64) error {
	return c.Update(ctx, func(tx *Tx) error {
		if r := tx.Resource(sent.Account, KindQueue, sent.ID); r == nil || !r.Queue.Unsent || held < r.Queue.Revision {
			return nil
		}
		tx.editQueue(sent.Account, sent.ID, func(q *Queue) {
			q.Unsent = held > q.Revision
			if q.Unsent {
				// The catalog is from a backup that is older than the object. The catalog's settings count.
				q.Revision = held + 1
			}
		})
		return nil
	})
}

// ResendQueues has the settings of an account's queues sent again, as their objects have come from a backup or an earlier format.
func (c *Catalog) ResendQueues(ctx context.Context, account string) error {
	return updateEach(ctx, c, slices.Collect(c.Snapshot().Owned(account, KindQueue, "")), func(tx *Tx, r *Resource) error {
		tx.editQueue(account, r.ID, func(q *Queue) { q.Unsent = true })
		return nil
	})
}
