package roster

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"

	"github.com/hearth-workers/hearth/internal/state/group/protocol"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/state/lease"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	// readAtOnce bounds the records that are read together.
	readAtOnce = 16
	// keptEnded bounds the hosts that are remembered to have ended.
	keptEnded = 10_000
)

// Config is what Rosters is made from.
type Config struct {
	Store   store.Store
	Catalog *catalog.Catalog
	Cluster *peer.Cluster
	Leases  *lease.Leases
	Timing  protocol.Timing
}

// Rosters is a node's part: it has the rosters of its hosts, and passes news between them and other nodes.
type Rosters struct {
	config Config
	// ended has the last records of this node's hosts whose processes have ended.
	ended *lru.Cache[string, record]

	mu   sync.Mutex
	open map[catalog.WorkerKey][]*Roster
}

// news is a member's record, sent as it joins and as it leaves. A node that misses it learns the
// same from the store, or when it dials the member.
type news struct {
	Worker   catalog.WorkerKey `json:"worker"`
	Instance string            `json:"instance"`
	Record   json.RawMessage   `json:"record"`
	// Leaving is set as it begins to give up its objects. The answer waits for the calls that may be on their way to it.
	Leaving bool `json:"leaving,omitempty"`
	// Catalog is set as the member joins. The other node catches up to this change before it answers,
	// so that it names as leaving the hosts whose version the change has replaced.
	Catalog uint64 `json:"catalog,omitempty"`
}

// present is a node's answer to news: the group's hosts that run there, under its lease.
type present struct {
	Lease     string   `json:"lease"`
	Instances []string `json:"instances"`
	// Leaving has those of them that are giving up their objects, or are about to.
	Leaving []string `json:"leaving,omitempty"`
}

var newsMethod = peer.Method[news, present]("member")

// New returns Rosters, which answers its peers once the node has joined.
func New(config Config) *Rosters {
	r := &Rosters{config: config, open: map[catalog.WorkerKey][]*Roster{}}
	r.ended, _ = lru.New[string, record](keptEnded)
	newsMethod.Handle(config.Cluster, func(ctx context.Context, n news) (present, error) { return r.hear(ctx, n), nil })
	return r
}

func (r *Rosters) add(l *Roster) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.open[l.group.Worker] = append(r.open[l.group.Worker], l)
}

func (r *Rosters) remove(l *Roster) {
	r.mu.Lock()
	defer r.mu.Unlock()
	worker := l.group.Worker
	r.open[worker] = slices.DeleteFunc(r.open[worker], func(other *Roster) bool { return other == l })
	if len(r.open[worker]) == 0 {
		delete(r.open, worker)
	}
}

func (r *Rosters) hear(ctx context.Context, n news) present {
	heard, ok := parseRecord(n.Record)
	if !ok {
		return present{}
	}
	r.config.Catalog.CatchUp(ctx, n.Catalog, r.config.Timing.Message)
	answer := present{Lease: r.config.Cluster.View().Self.LastHealth().Lease}
	var draining sync.WaitGroup
	defer draining.Wait()
	// A member that is named in the answer has heard of the sender, and so will tell it of its end.
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range r.open[n.Worker] {
		other := l.note(n.Instance, heard)
		if other != nil && n.Leaving {
			l.mu.Lock()
			other.changeLocked(func() { other.leaving = true })
			l.mu.Unlock()
			draining.Go(func() { l.config.Listener.AwaitCalls(ctx) })
		}
		if !l.isOver() {
			answer.Instances = append(answer.Instances, l.ID())
		}
		if l.config.Listener.IsLeaving() {
			answer.Leaving = append(answer.Leaving, l.ID())
		}
	}
	return answer
}

// NodesOf reads from the store which nodes have a member of a Worker's group.
func (r *Rosters) NodesOf(ctx context.Context, worker catalog.WorkerKey) (nodes []string, _ error) {
	group := layout.GroupOf(worker, nil)
	var mu sync.Mutex
	err := eachRecord(ctx, r.config.Store, group, func(ctx context.Context, instance string) error {
		value, _, err := r.config.Store.Get(ctx, group.MemberKey(instance))
		mu.Lock()
		defer mu.Unlock()
		if found, ok := parseRecord(value); ok && !found.expired() && found.Holder != nil {
			nodes = append(nodes, found.Holder.Node)
		}
		return err
	})
	return slices.Compact(slices.Sorted(slices.Values(nodes))), err
}

// tell gives news to this node's members, and to those of the named nodes. It returns the answers that came.
func (r *Rosters) tell(ctx context.Context, nodes []string, n news) []present {
	view := r.config.Cluster.View()
	return newsMethod.CallAll(ctx, view.Answering(append(nodes, view.Self.Name)), n)
}

var errDamaged = errors.New("the record is damaged")

// eachRecord calls read for each host that has a record in the store, several at once. One that
// has gone or is damaged must not keep the others from being known.
func eachRecord(
	ctx context.Context, s store.Store, group layout.Group, read func(ctx context.Context, instance string) error,
) error {
	keys, err := store.List(ctx, s, group.StoreKey(layout.MemberFolder))
	if err != nil {
		return err
	}
	var reads errgroup.Group
	reads.SetLimit(readAtOnce)
	for _, key := range keys {
		if instance, ok := group.InstanceOf(key); ok {
			reads.Go(func() error {
				if err := read(ctx, instance); !errors.Is(err, store.ErrNotFound) && !errors.Is(err, errDamaged) {
					return err
				}
				return nil
			})
		}
	}
	return reads.Wait()
}
