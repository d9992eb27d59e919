package pool

import (
	"context"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/assets"
	"github.com/hearth-workers/hearth/internal/runtime/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/state/s3gateway"
)

// A stateful instance is a member of its group. It serves the other members and
// runs alarms, none of which the pool sees, and it must hand over its objects
// before it ends.

const (
	// stopLimit is beyond the 8 s that workerd takes at most.
	stopLimit = 10 * time.Second
	// stateFactor is a stateful Worker's memory against another's. All its objects share
	// an instance, at about a megabyte each, and the storage Worker holds KV values and R2 parts.
	stateFactor = 4
)

// State is what stateful instances and those with assets need.
type State struct {
	Gateway *s3gateway.Gateway
	Assets  *assets.Folders
	// Surround fills in what the node knows of an instance's surroundings.
	Surround func(catalog.WorkerKey, *workerd.Surroundings)
	// Spread gives a hold to every node's pool, and reports whether any of those that answer said true.
	Spread func(Hold) bool
	// Ended is told when a stateful instance has, and must not block.
	Ended func(catalog.WorkerKey)
}

// attachments are what an instance holds outside its process.
type attachments struct {
	bucket   *s3gateway.Bucket
	assets   *assets.Folder
	rewrites bool
}

func (p *Pool) attach(m *catalog.Manifest) (a attachments, around workerd.Surroundings, err error) {
	if m.Assets != nil {
		if a.assets, err = p.Assets.Open(m.Assets.Index); err != nil {
			return a, around, err
		}
		around.Assets, a.rewrites = a.assets.Path, m.Assets.Rewrites
	}
	if keys := m.UniqueKeys(); len(keys) > 0 {
		// The end of a hold is what makes stubs look for their objects first.
		lost := func() { p.Hold(Hold{Worker: m.Worker, ID: "lost", End: true}) }
		if a.bucket, err = p.Gateway.Open(s3gateway.Group{Worker: m.Worker, Classes: keys}, lost); err != nil {
			return a, around, err
		}
		around.Cluster = &workerd.Cluster{Endpoint: a.bucket.Endpoint, Bucket: s3gateway.Name, AccessKey: a.bucket.Key}
		p.Surround(m.Worker, &around)
	}
	return a, around, nil
}

// detach runs once the process has ended, if there was one.
func (p *Pool) detach(in *instance) {
	if in.process != nil {
		<-in.process.Done()
	}
	if in.assets != nil {
		in.assets.Release()
	}
	if in.bucket != nil {
		in.bucket.Close(p.life)
		p.Ended(in.group.ref.Worker)
	}
}

// stateful needs the lock, as do handOver and windDown.
func (in *instance) stateful() bool { return in.running && in.bucket != nil }

// handOver asks a stateful instance to stop. Its memory is as good as free.
func (p *Pool) handOver(in *instance) {
	if p.retire(in); in.stopAt == 0 {
		p.resize(in, 0)
		in.stopAt, in.probing = p.now(), true
		in.turnAway(func(*Lease, int) error { return errChooseAgain })
		in.holdID, in.handedOver = invocation.NewID(), make(chan struct{})
		quiet := in.bucket.Activity().Alone && p.now()-in.lastUsed > time.Second && p.Catalog.Snapshot().Serves(in.group.ref.Worker, in.group.ref.Manifest)
		p.tasks.Go(func() { p.stopProcess(in, quiet) })
	}
}

// windDown runs in each round of the watch, for a stateful instance that is retiring.
func (p *Pool) windDown(in *instance, now time.Duration) {
	if in.stopAt == 0 {
		p.handOver(in)
		return
	}
	// workerd stays 5 s for callers that it cannot see, but the pool knows of all except its peers.
	if activity := in.bucket.Activity(); now-in.stopAt > stopLimit {
		p.remove(in)
	} else if activity.Left && activity.Alone && in.inFlight == 0 && !in.pinging {
		in.pinging = true
		p.tasks.Go(func() {
			ctx, cancel := context.WithTimeout(p.life, askTimeout)
			defer cancel()
			status, err := in.process.Status(ctx)
			p.mu.Lock()
			defer p.mu.Unlock()
			if in.pinging = false; err == nil && status.Pending == 0 {
				p.remove(in)
			}
		})
	}
}

// Group describes a Worker's stateful instances on this node.
type Group struct {
	Worker catalog.WorkerKey
	// Idle is the time since one had a request or wrote anything.
	Idle time.Duration
	// Alone is set if they know of no instance besides.
	Alone bool
}

// Groups lists the stateful Workers that run here.
func (p *Pool) Groups() (groups []Group) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.now()
	for ref, g := range p.groups {
		if !slices.ContainsFunc(g.instances, (*instance).stateful) {
			continue
		}
		group := Group{ref.Worker, now, true}
		for _, in := range g.instances {
			if !in.stateful() || in.inFlight > 0 {
				group.Idle = 0
				continue
			}
			activity := in.bucket.Activity()
			group.Idle, group.Alone = min(group.Idle, now-in.lastUsed, time.Since(activity.Wrote)), group.Alone && activity.Alone
		}
		groups = append(groups, group)
	}
	return groups
}

// Sleep stops those of a Worker's instances that have had no request for so long.
func (p *Pool) Sleep(worker catalog.WorkerKey, idle time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for in := range p.instances {
		if in.group.ref.Worker == worker && in.stateful() && in.inFlight == 0 && p.now()-in.lastUsed >= idle {
			p.handOver(in)
		}
	}
}

// HandOver stops every stateful instance, so that other nodes have their objects before this one drains.
func (p *Pool) HandOver(ctx context.Context) { p.handOverAll(ctx, func(Ref) bool { return true }) }

// Wake starts a version for its alarms, and spares it from eviction for a while. It waits for the start.
func (p *Pool) Wake(ctx context.Context, ref Ref, spare time.Duration) {
	p.mu.Lock()
	in := p.ensure(ref, ForAlarm)
	if in != nil {
		in.heldUntil = max(in.heldUntil, p.now()+spare)
	}
	p.mu.Unlock()
	in.await(ctx)
}
