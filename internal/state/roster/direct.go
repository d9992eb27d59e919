package roster

import (
	"context"
	"errors"
	"sync"

	"github.com/hearth-workers/hearth/internal/state/layout"
	"github.com/hearth-workers/hearth/internal/store"
)

// directRecords passes workerd's records to and from the store, as nodes of the first release do. Their
// instances could not tell that any other kind of member lives. It is used only until the last of
// those nodes is upgraded, so it does not make calls wait for a dead member's objects.
type directRecords struct {
	store.Store
	monitor *Monitor

	mu sync.Mutex
	// own is the key of the instance's own record, once it has tried to write one.
	own    string
	others map[string]record
}

// OpenDirect returns the monitor of an instance that renews its own record, and is about to start.
func (r *Rosters) OpenDirect(group layout.Group) *Monitor {
	m := newMonitor(group, r.config.Store, nil)
	m.records = &directRecords{Store: r.config.Store, monitor: m, others: map[string]record{}}
	return m
}

func (d *directRecords) Get(ctx context.Context, key string) ([]byte, string, error) {
	value, tag, err := d.Store.Get(ctx, key)
	d.mu.Lock()
	defer d.mu.Unlock()
	if r, ok := parseRecord(value); ok && key != d.own {
		d.others[key] = r
	} else if errors.Is(err, store.ErrNotFound) {
		delete(d.others, key)
	}
	return value, tag, err
}

func (d *directRecords) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
	r, ok := parseRecord(value)
	_, isRecord := d.monitor.group.InstanceOf(key)
	if r.Holder != nil {
		return "", errNotOwn
	}
	// This comes before the write, which may land even if no answer comes.
	d.mu.Lock()
	if ok && isRecord && d.own == "" {
		d.own = key
	}
	isOwn := key == d.own
	d.mu.Unlock()

	tag, err := d.Store.Write(ctx, key, value, only)
	if err == nil && isOwn && r.Expires == 0 {
		d.monitor.markReleased()
	}
	return tag, err
}

func (d *directRecords) Alone() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, other := range d.others {
		if !other.expired() {
			return false
		}
	}
	return true
}

// Refresh has nothing to do, as workerd reads the store itself.
func (d *directRecords) Refresh(context.Context) error { return nil }

func (d *directRecords) CheckMembers(ctx context.Context) error {
	return eachRecord(ctx, d.Store, d.monitor.group, func(ctx context.Context, instance string) error {
		_, _, err := d.Get(ctx, d.monitor.group.MemberKey(instance))
		return err
	})
}

func (d *directRecords) isLiveMember(instance string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	other, found := d.others[d.monitor.group.MemberKey(instance)]
	return found && !other.expired()
}

func (d *directRecords) awaitTakeover(context.Context, string) bool { return false }

// leave cuts the instance's lease short, which only the node that saw its process end may do.
func (d *directRecords) leave(ctx context.Context) {
	d.mu.Lock()
	own := d.own
	d.mu.Unlock()
	if own == "" {
		return
	}
	keepTrying(ctx, func(ctx context.Context) error {
		value, tag, err := d.Store.Get(ctx, own)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
		r, ok := parseRecord(value)
		if !ok || r.Expires == 0 {
			return nil
		}
		r.Expires = 0
		_, err = d.Store.Write(ctx, own, r.encode(), store.Condition(tag))
		return err
	})
}
