package logs

import (
	"cmp"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	// linger is how long a record waits, after its invocation's end, for lines that trail the response.
	linger = time.Second
	// An invocation that goes on gives up its lines when the first is this old, so that a node's death loses few.
	linesWait = 2 * time.Second

	// maxRecord bounds a record's lines and exceptions. The other two bound all that waits on a node, in
	// records and in files. Errors have as much again, so that a flood of other records cannot crowd them out.
	maxRecord     = 256 << 10
	maxForAccount = 16 << 20
	maxForNode    = 64 << 20
	// recordCost and lineCost are about what each takes besides its texts.
	recordCost = 300
	lineCost   = 64
)

// Config is what a Keeper is made from.
type Config struct {
	Store store.Store
	Node  string
	// Rate is the share of a Worker's invocations that are kept. Errors always are.
	Rate func(catalog.WorkerKey) float64
	// Describe returns the Worker's tag and its policy, as they are now.
	Describe func(catalog.WorkerKey) (tag string, _ catalog.LogPolicy)
	// Room is the bytes that an account's logs may take in the store.
	Room func(account string) int64
	// Dropped counts a Worker's record or line that there was no room for. It must not block.
	Dropped func(catalog.WorkerKey)
	// Export, unless it is nil, also gets the records, and the memory that they take. It must not block.
	Export func(records []*Record, size int)
	Log    *slog.Logger
}

// Keeper is a node's.
type Keeper struct {
	config Config

	mu   sync.Mutex
	open map[entryKey]*Entry
	// held counts the bytes that wait: by account, and under "" for all.
	held map[string]int
	// detached has the entries that can no longer be found by an ID, and are yet to be swept.
	detached []*Entry
}

type entryKey struct {
	worker catalog.WorkerKey
	id     string
}

// Entry is a record that may still grow. The Keeper's lock guards it.
type Entry struct {
	Record
	// policy is the Worker's as of the invocation. The Worker may be gone by the time that this is written.
	policy  catalog.LogPolicy
	size    int
	running bool
	// due is when it is to be written. While it is running, that is zero unless it has lines.
	due time.Time
}

// New returns a Keeper. Call its Run.
func New(config Config) *Keeper {
	return &Keeper{config: config, open: map[entryKey]*Entry{}, held: map[string]int{}}
}

// reserveLocked books room for more of an entry, or counts that as dropped.
func (k *Keeper) reserveLocked(e *Entry, size int, isError bool) bool {
	account := e.Worker.Account()
	share := 1
	if isError {
		share = 2
	}
	if k.held[account]+size > share*maxForAccount || k.held[""]+size > share*maxForNode {
		k.config.Dropped(e.Worker)
		return false
	}
	k.held[account] += size
	k.held[""] += size
	e.size += size
	return true
}

func (k *Keeper) release(account string, size int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.held[""] -= size
	k.held[account] -= size
	if k.held[account] == 0 {
		delete(k.held, account)
	}
}

// addLocked opens an entry, or returns nil for want of room.
func (k *Keeper) addLocked(r *Record, isError bool) *Entry {
	e := &Entry{Record: *r}
	e.Node = k.config.Node
	e.Tag, e.policy = k.config.Describe(r.Worker)
	if !k.reserveLocked(e, r.headSize(), isError) {
		return nil
	}
	key := entryKey{r.Worker, r.ID}
	// A request that is sent again has the ID of its first try.
	if earlier := k.open[key]; earlier != nil {
		k.detached = append(k.detached, earlier)
	}
	k.open[key] = e
	return e
}

// Begin opens the record of an invocation that the node sends to an instance. It returns nil if that is not to be kept.
func (k *Keeper) Begin(r *Record, rate float64) *Entry {
	if !isSampled(r.ID, rate) {
		return nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	e := k.addLocked(r, false)
	if e != nil {
		e.running = true
	}
	return e
}

// End says how an invocation from Begin has ended. The outcome is empty unless it failed.
func (k *Keeper) End(e *Entry, status int, outcome string) {
	now := time.Now()
	k.mu.Lock()
	defer k.mu.Unlock()
	e.Status = status
	e.Outcome = cmp.Or(e.Outcome, outcome, ok)
	e.Millis = float64(now.Sub(e.Time).Microseconds()) / 1000
	e.running = false
	e.due = now.Add(linger)
}

// isWanted reports whether an invocation is in its Worker's sample. Output that has no ID is sampled by itself.
func (k *Keeper) isWanted(r *Record) bool {
	rate := k.config.Rate(r.Worker)
	if r.ID == "" {
		return rand.Float64() < rate
	}
	return isSampled(r.ID, rate)
}

// Print adds a line to the record with an ID, which may be empty. That need not have begun.
// finish gives the line its last form, and is called only if that is to be kept.
func (k *Keeper) Print(worker catalog.WorkerKey, version, id string, line Line, finish func(string) string) {
	r := Record{Time: line.Time, Worker: worker, Version: version, ID: id, Event: Console}
	if !k.isWanted(&r) {
		return
	}
	line.Text = finish(line.Text)
	k.mu.Lock()
	defer k.mu.Unlock()
	e := k.open[entryKey{worker, id}]
	if e == nil {
		e = k.addLocked(&r, false)
	}
	if e != nil && k.fitsLocked(e, len(line.Text), false) {
		e.Lines = append(e.Lines, line)
	}
}

// fitsLocked books room for a line or an exception, and sees that the entry will be written.
func (k *Keeper) fitsLocked(e *Entry, length int, isError bool) bool {
	if e.due.IsZero() {
		e.due = time.Now().Add(linesWait)
	}
	isFirstException := isError && len(e.Exceptions) == 0
	if e.size+length > maxRecord && !isFirstException {
		k.config.Dropped(e.Worker)
	} else if k.reserveLocked(e, length+lineCost, isError) {
		return true
	}
	e.Truncated = true
	return false
}

// Tell takes what has become known of an invocation in another way: its exception, its instance's
// end, or all of it for a Durable Object's. That joins the record with its ID, if there is one.
func (k *Keeper) Tell(r *Record) {
	isError := r.IsError()
	if !isError && !k.isWanted(r) {
		return
	}
	exceptions := r.Exceptions
	r.Exceptions = nil
	k.mu.Lock()
	defer k.mu.Unlock()
	e := k.open[entryKey{r.Worker, r.ID}]
	switch {
	case e == nil || r.ID == "":
		if e = k.addLocked(r, isError); e == nil {
			return
		}
	case e.Event == Console && k.reserveLocked(e, r.headSize(), isError):
		r.Node = e.Node
		r.Tag = e.Tag
		r.Lines = e.Lines
		r.Truncated = e.Truncated
		e.Record = *r
	case r.Outcome == threw:
		e.Outcome = threw
	}
	e.Status = cmp.Or(e.Status, r.Status)
	for _, exception := range exceptions {
		if k.fitsLocked(e, len(exception.Name)+len(exception.Message)+len(exception.Stack), true) {
			e.Exceptions = append(e.Exceptions, exception)
		}
	}
	if e.due.IsZero() {
		e.due = time.Now().Add(linger)
	}
	if r.ID == "" {
		// Later output is no part of it.
		delete(k.open, entryKey{r.Worker, ""})
		k.detached = append(k.detached, e)
	}
}

// sweep takes the entries that are due, or with all every one.
func (k *Keeper) sweep(now time.Time, all bool) (taken []*Entry) {
	k.mu.Lock()
	defer k.mu.Unlock()
	var waiting []*Entry
	for _, e := range k.detached {
		if e.running && !all {
			waiting = append(waiting, e)
		} else {
			taken = append(taken, e.take())
		}
	}
	k.detached = waiting
	for key, e := range k.open {
		if !all && (e.due.IsZero() || now.Before(e.due)) {
			continue
		}
		if !e.running {
			delete(k.open, key)
		}
		taken = append(taken, e.take())
	}
	return taken
}

// take returns what the entry has so far. One that is running goes on, with no lines.
func (e *Entry) take() *Entry {
	if !e.running {
		return e
	}
	part := *e
	e.Lines = nil
	e.Exceptions = nil
	e.Truncated = false
	e.size = 0
	e.due = time.Time{}
	return &part
}
