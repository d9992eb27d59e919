// Package group owns the life of a stateful instance: its start, its hand-over and its sleep.
//
// A group is all the instances of one stateful Worker, on any node and of any version. workerd
// runs them as one cluster, in which each Durable Object lives in exactly one instance. A member
// serves the other members and runs alarms, none of which the pool sees. So the pool only says
// when an instance should start or end, and this package does it, in phases:
//
//	start.go     check that the version is live, get the lease, connect and load, check members, apply pauses
//	handover.go  drain, pause, settle, stop, resume, exit
//	leftover.go  a leaving member that still has work is replaced, or else stays a little longer
//	cutover.go   a deploy: pause the new version, commit, hand over the old one, resume
//	sleep.go     hand over when the whole group is idle and no alarm is near
//	relief.go    hand over before a herd of alarms, or when an account has too much on the node's disk
//
// A phase ends when it is acknowledged. Its time limit is for when no acknowledgement comes.
package group

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
	"github.com/hearth-workers/hearth/internal/runtime/sandbox"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/state/lease"
	"github.com/hearth-workers/hearth/internal/state/roster"
	"github.com/hearth-workers/hearth/internal/state/tunnel"
	"github.com/hearth-workers/hearth/internal/store"
)

// Config is what Groups is made from.
type Config struct {
	Catalog *catalog.Catalog
	Cluster *peer.Cluster
	Pool    *pool.Pool
	Leases  *lease.Leases
	Rosters *roster.Rosters
	Tunnels *tunnel.Tunnels
	Alarms  Alarms
	Policy  policy.Name
	Log     *slog.Logger
	// SleepAfter is how long a group must have been idle before it sleeps.
	SleepAfter time.Duration
	// InstanceMemory is a member's limit. AccountDisk bounds the copies of objects that an account's members have here.
	InstanceMemory, AccountDisk int64

	// Load makes a process. cluster is nil for a stateless one.
	Load func(ctx context.Context, ref catalog.Ref, m *catalog.Manifest, cluster *workerd.Cluster) (Process, core.Startup, error)
	// OpenBucket serves an instance its view of the store, on its own network if it has one.
	OpenBucket func(layout.Group, store.Store, *sandbox.Network) (Bucket, error)
}

// Process is what a member needs of its workerd.
type Process interface {
	pool.Process
	// PauseCalls pauses its calls to objects for so long from now, and returns once it has confirmed that.
	// For a while after any PauseCalls, even of no length, each call first probes for its object.
	PauseCalls(ctx context.Context, lasting time.Duration) error
	// Stop asks it to give up its objects and leave its group, and then to exit.
	Stop()
	// DiskUse measures its copies of objects.
	DiskUse() workerd.DiskUse
}

// Bucket is one instance's S3 gateway.
type Bucket interface {
	Access() (endpoint, name, accessKey string)
	Close()
}

// Alarms is what starts a sleeping Worker again.
type Alarms interface {
	// Recheck says that a Worker may now have alarms and no instance. It must not block.
	Recheck(catalog.WorkerKey)
	// Arm starts a Worker, so that it sets its first alarms. It must not block.
	Arm(catalog.WorkerKey)
	DueSoon(context.Context, catalog.WorkerKey) (bool, error)
}

// Groups is a node's part in every group. It implements pool.Launcher.
type Groups struct {
	config Config

	mu sync.Mutex
	// members has this node's stateful instances, from the first phase of their start until their process has ended.
	members map[catalog.WorkerKey][]*member
	pauses  map[pause]pauseEnd
}

// New returns Groups, which answers its peers once the node has joined.
func New(config Config) *Groups {
	g := &Groups{config: config, members: map[catalog.WorkerKey][]*member{}, pauses: map[pause]pauseEnd{}}
	drainMethod.Handle(config.Cluster, g.answerDrain)
	pauseMethod.Handle(config.Cluster, g.answerPause)
	supersedeMethod.Handle(config.Cluster, g.answerSupersede)
	busyMethod.Handle(config.Cluster, g.answerBusy)
	return g
}

// broadcast asks every node at once, and reports whether all answered within the limit.
// This node is asked by calling local, as its peer port may have closed already. A suspect node
// is asked like any other: it may be well, and its members must not miss a pause.
func broadcast[In, Out any](
	g *Groups,
	limit time.Duration,
	method peer.Method[In, Out],
	local func(context.Context, In) (Out, error),
	question In,
) (answers []Out, complete bool) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	peers := g.config.Cluster.View().Peers
	var mu sync.Mutex
	peer.Each(peers, func(p *peer.Peer) {
		var answer Out
		var err error
		if p.Self {
			answer, err = local(ctx, question)
		} else {
			answer, err = method.Call(ctx, p, question)
		}
		if err == nil {
			mu.Lock()
			defer mu.Unlock()
			answers = append(answers, answer)
		}
	})
	return answers, len(answers) == len(peers)
}
