package roster

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/state/lease"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	// tellTimeout bounds the wait for a node to take news.
	tellTimeout = time.Second
	// readAtOnce bounds the records that are read together.
	readAtOnce = 16
)

// Config is what Rosters is made from.
type Config struct {
	Store   store.Store
	Cluster *peer.Cluster
	Leases  *lease.Leases
}

// Rosters is a node's part: it has the monitors of its instances, and passes news between them and other nodes.
type Rosters struct {
	config Config

	mu   sync.Mutex
	open map[catalog.WorkerKey][]*leasedRecords
}

// news is a member's record, sent as it joins and as it leaves. A node that misses it learns the
// same from the store, or when it dials the member.
type news struct {
	Worker   catalog.WorkerKey `json:"worker"`
	Instance string            `json:"instance"`
	Record   json.RawMessage   `json:"record"`
	// Died is set if it has left without handing over its objects.
	Died bool `json:"died,omitempty"`
}

// present is a node's answer to news: the group's instances that run there, under its lease.
type present struct {
	Lease     string   `json:"lease"`
	Instances []string `json:"instances"`
}

var newsMethod = peer.Method[news, present]("member")

// New returns Rosters, which answers its peers once the node has joined.
func New(config Config) *Rosters {
	r := &Rosters{config: config, open: map[catalog.WorkerKey][]*leasedRecords{}}
	newsMethod.Handle(config.Cluster, func(_ context.Context, n news) (present, error) { return r.hear(n), nil })
	return r
}

func (r *Rosters) add(l *leasedRecords) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.open[l.group.Worker] = append(r.open[l.group.Worker], l)
}

func (r *Rosters) remove(l *leasedRecords) {
	r.mu.Lock()
	defer r.mu.Unlock()
	worker := l.group.Worker
	r.open[worker] = slices.DeleteFunc(r.open[worker], func(other *leasedRecords) bool { return other == l })
	if len(r.open[worker]) == 0 {
		delete(r.open, worker)
	}
}

func (r *Rosters) hear(n news) present {
	heard, ok := parseRecord(n.Record)
	if !ok {
		return present{}
	}
	answer := present{Lease: r.config.Cluster.View().Self.LastHealth().Lease}
	r.mu.Lock()
	listeners := slices.Clone(r.open[n.Worker])
	r.mu.Unlock()
	var hearing sync.WaitGroup
	for _, l := range listeners {
		answer.Instances = append(answer.Instances, l.ownID())
		hearing.Go(func() {
			if n.Died {
				l.config.OnLoss()
			}
			l.note(n.Instance, heard)
		})
	}
	hearing.Wait()
	return answer
}

// tell gives news to this node's members, and to those of the named nodes. It returns the answers that came.
func (r *Rosters) tell(nodes []string, n news) (answers []present) {
	ctx, cancel := context.WithTimeout(context.Background(), tellTimeout)
	defer cancel()
	view := r.config.Cluster.View()
	peers := []*peer.Peer{view.Self}
	for _, name := range nodes {
		if node := view.Find(name); node != nil && !node.Self && !node.LastHealth().Silent {
			peers = append(peers, node)
		}
	}
	var mu sync.Mutex
	peer.Each(peers, func(node *peer.Peer) {
		var answer present
		var err error
		if node.Self {
			answer = r.hear(n)
		} else {
			answer, err = newsMethod.Call(ctx, node, n)
		}
		mu.Lock()
		defer mu.Unlock()
		if err == nil {
			answers = append(answers, answer)
		}
	})
	return answers
}

var errDamaged = errors.New("the record is damaged")

// eachRecord calls read for each instance that has a record in the store, several at once. One that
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
