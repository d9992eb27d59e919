package readahead

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// workerd commits by writing a batch, and then reading that it still leads the object. Any read that follows the
// write will do for that: a later claim lists the batch. So a store may make the read in the write's round trip.

// followUpLasts is how long such a read waits for its host to ask.
const followUpLasts = 100 * time.Millisecond

// Host is one host's view of a Reader. It implements store.Store.
type Host struct {
	*Reader

	mu      sync.Mutex
	objects map[string]*writes // by folder
}

// writes are those of one object.
type writes struct {
	underWay int
	// overlap is set if several have been under way at once. It is then unknown which read came last.
	overlap bool
	// leader was read at a time after them all, if it is set.
	leader *store.FollowUp
	readAt time.Time
}

// ForHost returns a view for a new host.
func (r *Reader) ForHost() *Host { return &Host{Reader: r, objects: map[string]*writes{}} }

// Write implements store.Store.
func (h *Host) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
	folder, name, isObjects := layout.SplitObjectKey(key)
	if !isObjects {
		return h.Reader.Write(ctx, key, value, only)
	}
	leader := &store.FollowUp{Key: folder + layout.LeaderFile}
	if strings.HasPrefix(name, layout.Batches) {
		ctx = store.WithFollowUp(ctx, leader)
	}
	h.mu.Lock()
	w := h.objects[folder]
	if w == nil || w.underWay == 0 {
		w = new(writes)
		h.objects[folder] = w
	}
	w.underWay++
	w.overlap = w.overlap || w.underWay > 1
	h.mu.Unlock()

	tag, err := h.Reader.Write(ctx, key, value, only)

	h.mu.Lock()
	defer h.mu.Unlock()
	w.underWay--
	if leader.IsRead && !w.overlap {
		w.leader = leader
		w.readAt = time.Now()
	} else if w.underWay == 0 {
		delete(h.objects, folder)
	}
	return tag, err
}

// LookUp is Get for an object's leader. asker is the host's instance.
func (h *Host) LookUp(ctx context.Context, key, asker string) ([]byte, string, error) {
	folder := strings.TrimSuffix(key, layout.LeaderFile)
	h.mu.Lock()
	w := h.objects[folder]
	hasRead := w != nil && w.leader != nil
	if hasRead {
		delete(h.objects, folder)
	}
	h.mu.Unlock()
	if hasRead && time.Since(w.readAt) < followUpLasts {
		return w.leader.Value, w.leader.Tag, nil
	}
	return h.lookUp(ctx, key, asker)
}
