package group

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/httpx/gate"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/state/readahead"
	"github.com/hearth-workers/hearth/internal/store"
)

// operations is the store behind a host's bucket. workerd uses its bucket for more than values: to find
// the other members, to open objects and to adopt alarms. So each key is parsed, once, and each kind of
// operation goes to the part that decides about it. It implements store.Store.
type operations struct {
	*member
	store *readahead.Host
}

func (o operations) Get(ctx context.Context, key string) ([]byte, string, error) {
	switch parsed := o.folders.Parse(key); {
	case parsed.Kind == layout.Member:
		return o.roster.Get(ctx, key)
	case parsed.Kind == layout.Lookup:
		return o.lookUp(ctx, key, parsed.Object)
	case strings.HasPrefix(key, o.folders.StoreKey(layout.DeployFolder)):
		return nil, "", store.ErrNotFound
	}
	if err := o.lease.Gate.Wait(ctx); err != nil {
		return nil, "", err
	}
	return o.store.Get(ctx, key)
}

func (o operations) readLeader(ctx context.Context, key string) ([]byte, string, error) {
	if err := o.lease.Gate.Wait(ctx); err != nil {
		return nil, "", err
	}
	return o.store.LookUp(ctx, key, o.roster.ID())
}

// lookUp says which host runs an object. If none does, this one opens it next, so the lookup first waits for room.
func (o operations) lookUp(ctx context.Context, key, object string) (leader []byte, tag string, err error) {
	if leader, isProbe := o.roster.Probed(object); isProbe {
		return leader, `"probe"`, nil
	}
	giveBack, err := o.pacer.AwaitRoom(ctx, object)
	if err != nil {
		return nil, "", err
	}
	leader, tag, err = o.readLeader(ctx, key)
	if err == nil && o.roster.AwaitTakeover(ctx, leader) {
		leader, tag, err = o.readLeader(ctx, key)
	}
	if opensHere := errors.Is(err, store.ErrNotFound) || err == nil && !o.roster.RunsElsewhere(leader); !opensHere {
		giveBack()
	}
	return leader, tag, err
}

func (o operations) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
	parsed := o.folders.Parse(key)
	if parsed.Kind == layout.Member {
		return o.roster.Write(ctx, key, value, only)
	}
	if _, isProbe := o.roster.Probed(parsed.Object); isProbe {
		return "", gate.ErrShut
	}
	o.wroteAt.Store(int64(o.groups.now()))
	if err := o.lease.Gate.Wait(ctx); err != nil {
		return "", err
	}
	if parsed.Kind == layout.Lookup && only == store.Nothing && o.folders.IsWorkflowInstance(parsed.Object) {
		var marking sync.WaitGroup
		defer marking.Wait()
		// Should this fail, lists place the instance by its oldest write.
		marking.Go(func() { _ = store.Put(ctx, o.store, layout.CreationMark(key, time.Now()), []byte("{}")) })
	}
	tag, err := o.store.Write(ctx, key, value, only)
	switch {
	case parsed.Kind == layout.Log:
		o.pacer.Wrote(parsed.Object, err == nil || errors.Is(err, store.ErrConflict))
	case parsed.Kind == layout.PendingAlarm && err == nil:
		o.pacer.AlarmSet(parsed.Alarm)
	}
	return tag, err
}

func (o operations) Scan(ctx context.Context, prefix, after string, limit int) ([]store.Entry, error) {
	parsed := o.folders.Parse(prefix)
	if parsed.Kind == layout.Member {
		return o.roster.Scan(ctx, prefix, after, limit)
	}
	if err := o.lease.Gate.Wait(ctx); err != nil {
		return nil, err
	}
	if parsed.Kind == layout.AlarmList {
		return o.pacer.Adoptable(ctx, parsed.Instance, after, limit)
	}
	return o.store.Scan(ctx, prefix, after, limit)
}

func (o operations) Delete(ctx context.Context, key string) error {
	parsed := o.folders.Parse(key)
	if parsed.Kind == layout.Member {
		return o.roster.Delete(ctx, key)
	}
	err := o.lease.Gate.Wait(ctx)
	if err == nil {
		err = o.store.Delete(ctx, key)
	}
	if err == nil && parsed.Kind == layout.PendingAlarm {
		o.pacer.AlarmCleared(parsed.Alarm)
	}
	return err
}

// idleFor is the time since the host last had a call, made one, or wrote to the store.
func (m *member) idleFor() time.Duration {
	return min(m.instance.IdleFor(), m.process.Caller().QuietFor(), m.groups.now()-time.Duration(m.wroteAt.Load()))
}
