// Package group owns the life of a host: its start, its move and its sleep.
//
// A group is all the hosts of one Worker, on any node and of any version. workerd runs them as one
// cluster, in which each Durable Object lives in exactly one host. A host serves the other members
// and runs alarms, none of which the pool sees. So the pool only says when a host should start or
// end, and this package carries that out, as package protocol decides.
//
//	start.go     load and park; then get the lease, check that the version is live, join, and meet the other members
//	member.go    let calls in, or hold them while objects move
//	operations.go  answer what a host asks of its bucket
//	handover.go  give up the objects, also for a deploy or a node's stop
//	sleep.go     hand over when the whole group is idle and no alarm is near
//	relief.go    hand over before a herd of alarms, or when an account has too much on the node's disk
package group

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/httpx/gate"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/state/group/protocol"
	"github.com/hearth-workers/hearth/internal/state/lease"
	"github.com/hearth-workers/hearth/internal/state/readahead"
	"github.com/hearth-workers/hearth/internal/state/roster"
	"github.com/hearth-workers/hearth/internal/state/tunnel"
	"github.com/hearth-workers/hearth/internal/store"
)

// Config is what Groups is made from.
type Config struct {
	Catalog *catalog.Catalog
	Store   store.Store
	Cluster *peer.Cluster
	Pool    *pool.Pool
	Leases  *lease.Leases
	Rosters *roster.Rosters
	Tunnels *tunnel.Tunnels
	Alarms  Alarms
	Policy  policy.Name
	Log     *slog.Logger
	Timing  protocol.Timing
	// HostMemory is a host's limit. AccountDisk bounds the copies of objects that an account's members have here.
	HostMemory, AccountDisk int64

	// Load makes a process. cluster is nil for an instance.
	Load func(ctx context.Context, ref catalog.Ref, m *catalog.Manifest, cluster *workerd.Cluster) (Process, core.Startup, error)
	// OpenBucket serves a host its view of the store, at the host's own address for that.
	OpenBucket func(layout.Group, store.Store, workerd.Connections) Bucket
}

// Process is what a member needs of its workerd.
type Process interface {
	pool.Process
	Connections() workerd.Connections
	// Join lets a parked process go on, and returns once it has written its record and takes calls.
	Join(context.Context, *gate.Gate) error
	// Probe has it look for an object of the version's first class. See roster.Listener.
	Probe(ctx context.Context, name string) error
	// Stop asks it to give up its objects and leave its group, and then to exit.
	Stop()
	// DiskUse measures its copies of objects.
	DiskUse() workerd.DiskUse
}

// Bucket is one host's S3 gateway.
type Bucket interface{ Close() }

// Alarms is what starts a sleeping Worker again.
type Alarms interface {
	// Recheck says that a Worker may now have alarms and no host. It must not block.
	Recheck(catalog.WorkerKey)
	// CountPutOff counts an alarm that is kept from running.
	CountPutOff(reason string)
	DueSoon(context.Context, catalog.WorkerKey) (bool, error)
}

// Groups is a node's part in every group. It implements pool.Launcher.
type Groups struct {
	// overDisk has the accounts that were over Config.AccountDisk at the last measurement.
	overDisk atomic.Pointer[map[string]bool]

	config Config
	epoch  time.Time
	// objects is the store, as hosts use it.
	objects *readahead.Reader

	mu sync.Mutex
	// members has this node's hosts, from when they prepare to join until their process has ended.
	members map[catalog.WorkerKey][]*member
}

// New returns Groups, which answers its peers once the node has joined.
func New(config Config) *Groups {
	g := &Groups{config: config, members: map[catalog.WorkerKey][]*member{}, epoch: time.Now()}
	g.objects = readahead.New(config.Store, config.Rosters.HasEnded)
	supersedeMethod.Handle(config.Cluster, g.answerSupersede)
	busyMethod.Handle(config.Cluster, g.answerBusy)
	return g
}

func (g *Groups) now() time.Duration { return time.Since(g.epoch) }
