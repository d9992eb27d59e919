// Package readahead asks the store for all that a host needs to open an object, before workerd does.
//
// workerd reads the object's leader, claims it, lists the snapshots and the batches of its last session, and
// reads those, each after the other. Here the listings go beside the claim, and the files beside each other.
//
// A listing is good only if the last leader can add nothing to it. That holds after the claim. It holds before
// if that leader had let go of the object, or was a process of this node that has ended.
// Nothing that was read ahead is used unless the claim has succeeded, and the claim is always the store's to decide.
package readahead

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/parallel"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	// maxOpenings bounds the objects that a node reads ahead for at once. Others are opened at workerd's own pace.
	maxOpenings = 64
	// keepFor is how long what was read ahead waits for its host.
	keepFor = 5 * time.Second
)

// Reader is a node's. It implements store.Store for the keys of objects, and passes on what it has not read ahead.
type Reader struct {
	store.Store
	// hasEnded reports whether a host is known to have no process any more.
	hasEnded func(instance string) bool

	mu       sync.Mutex
	openings map[string]*opening // by the object's folder
}

// opening is what has been read ahead for one object. The lock of Reader guards its fields.
type opening struct {
	// ctx ends when the opening is dropped.
	ctx  context.Context
	drop context.CancelFunc
	// leader is set from when a call is expected until a host looks the leader up.
	leader func() read
	// session is nil until it is being listed. It may be used once a claim on the condition has succeeded.
	session   *session
	condition store.Condition
	isClaimed bool
}

// read is the store's answer to a Get.
type read struct {
	value []byte
	tag   string
	err   error
}

// New returns a Reader of a store.
func New(s store.Store, hasEnded func(instance string) bool) *Reader {
	return &Reader{Store: s, hasEnded: hasEnded, openings: map[string]*opening{}}
}

// beginLocked returns nil if there are too many openings.
func (r *Reader) beginLocked(folder string) *opening {
	r.dropLocked(folder)
	if len(r.openings) == maxOpenings {
		return nil
	}
	o := new(opening)
	o.ctx, o.drop = context.WithTimeout(context.Background(), keepFor)
	r.openings[folder] = o
	context.AfterFunc(o.ctx, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.openings[folder] == o {
			delete(r.openings, folder)
		}
	})
	return o
}

func (r *Reader) dropLocked(folder string) {
	if o := r.openings[folder]; o != nil {
		o.drop()
		delete(r.openings, folder)
	}
}

// Expect says that the object in a folder will be called, once its host has woken. It does not wait.
func (r *Reader) Expect(folder string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.openings[folder] != nil {
		return
	}
	if o := r.beginLocked(folder); o != nil {
		o.leader = parallel.Ahead(func() read { return r.readLeader(o.ctx, folder) })
	}
}

// lookUp reads an object's leader for a host, unless that has been done for a call that was expected.
func (r *Reader) lookUp(ctx context.Context, key, asker string) ([]byte, string, error) {
	folder := strings.TrimSuffix(key, layout.LeaderFile)
	var expected func() read
	r.mu.Lock()
	if o := r.openings[folder]; o != nil {
		expected = o.leader
		o.leader = nil
	}
	r.mu.Unlock()
	if expected != nil {
		// A host acknowledges a write on reading that it still leads. That read must follow the write.
		got := expected()
		if errors.Is(got.err, store.ErrNotFound) || got.err == nil && parseLeader(got.value).Node != asker {
			return got.value, got.tag, got.err
		}
	}
	got := r.readLeader(ctx, folder)
	return got.value, got.tag, got.err
}

func parseLeader(value []byte) (leader layout.Leader) {
	_ = json.Unmarshal(value, &leader)
	return leader
}

// readLeader also begins to read the object's last session, if nothing can be added to that.
func (r *Reader) readLeader(ctx context.Context, folder string) (got read) {
	got.value, got.tag, got.err = r.Store.Get(ctx, folder+layout.LeaderFile)
	leader := parseLeader(got.value)
	if leader.From == 0 || leader.Node != "" && !r.hasEnded(leader.Node) {
		return got
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	o := r.openings[folder]
	if o == nil {
		o = r.beginLocked(folder)
	}
	if o != nil && o.session == nil {
		o.condition = store.Condition(got.tag)
		o.session = readSession(o.ctx, r.Store, folder, leader.From, false)
	}
	return got
}

// Write implements store.Store. A write of an object's leader is a claim, or else ends its opening.
func (r *Reader) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
	tag, err := r.Store.Write(ctx, key, value, only)
	folder, isLeader := strings.CutSuffix(key, layout.LeaderFile)
	if !isLeader {
		return tag, err
	}
	leader := parseLeader(value)
	hasSessionToRead := leader.Node != "" && leader.From > 0 && leader.From < leader.Epoch
	r.mu.Lock()
	defer r.mu.Unlock()
	o := r.openings[folder]
	if err != nil || !hasSessionToRead {
		r.dropLocked(folder)
		return tag, err
	}
	if o == nil || o.session == nil || o.condition != only {
		if o = r.beginLocked(folder); o == nil {
			return tag, nil
		}
		o.session = readSession(o.ctx, r.Store, folder, leader.From, true)
	}
	o.leader = nil
	o.isClaimed = true
	return tag, nil
}

// claimedSession returns nil unless a key or a prefix is of an object that is being opened.
func (r *Reader) claimedSession(key string) *session {
	folder, _, _ := layout.SplitObjectKey(key)
	r.mu.Lock()
	defer r.mu.Unlock()
	if o := r.openings[folder]; o != nil && o.isClaimed {
		return o.session
	}
	return nil
}

// Get implements store.Store.
func (r *Reader) Get(ctx context.Context, key string) ([]byte, string, error) {
	if s := r.claimedSession(key); s != nil {
		if got, ok := s.get(key); ok {
			return got.value, got.tag, nil
		}
	}
	return r.Store.Get(ctx, key)
}

// Scan implements store.Store.
func (r *Reader) Scan(ctx context.Context, prefix, after string, limit int) ([]store.Entry, error) {
	if s := r.claimedSession(prefix); s != nil {
		if entries, ok := s.scan(prefix, after, limit); ok {
			return entries, nil
		}
	}
	return r.Store.Scan(ctx, prefix, after, limit)
}
