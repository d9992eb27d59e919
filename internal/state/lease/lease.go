// Package lease is a node's right to run hosts. A node that has any holds one lease
// for them all. While that is not valid the node is fenced: its gate lets nothing out of them.
// When a node falls silent, the others revoke its lease, and its objects start elsewhere.
//
// Package protocol makes the decisions. This one gives it the clock, the store and the membership.
package lease

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/state/lease/protocol"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	recordFormat = 1
	// requestTimeout is short, as a new request is the quickest way out of a stall.
	requestTimeout = time.Second
)

// Holder names a lease, and the node that holds it.
type Holder struct {
	Lease string `json:"lease"`
	Node  string `json:"node"`
}

// Config is what Leases is made from.
type Config struct {
	Store   store.Store
	Cluster *peer.Cluster
	Log     *slog.Logger
	// OnCutOff is told when the node has failed for long to get or keep a lease, and with false when it has one again.
	OnCutOff func(cutOff bool)
}

// Leases is a node's part: its own lease, and what it knows of the others'.
type Leases struct {
	config Config
	life   context.Context
	stop   context.CancelFunc
	tasks  sync.WaitGroup

	mu sync.Mutex
	// own is nil while the node needs no lease.
	own     *Lease
	cutOff  bool
	watches map[Holder]*watch
}

// New returns Leases, which holds none yet.
func New(config Config) *Leases {
	l := &Leases{config: config, watches: map[Holder]*watch{}}
	l.life, l.stop = context.WithCancel(context.Background())
	l.tasks.Go(l.watchLateNodes)
	return l
}

// Close gives up the node's lease. Its hosts must have ended.
func (l *Leases) Close() {
	l.mu.Lock()
	l.stop()
	l.mu.Unlock()
	l.tasks.Wait()
}

// storedRecord is a lease in the store.
type storedRecord struct {
	Format int `json:"format"`
	// Node is for whoever reads the store.
	Node string `json:"node"`
	protocol.Record
}

// ask carries out a request of the protocol. The error says why it failed.
func (l *Leases) ask(ctx context.Context, holder Holder, request protocol.Request) (protocol.Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	key := layout.NodeLease(holder.Lease)
	if request.Write == nil {
		return l.read(ctx, key)
	}
	only := store.Nothing
	if request.IfTag != "" {
		only = store.Condition(request.IfTag)
	}
	value, _ := json.Marshal(storedRecord{Format: recordFormat, Node: holder.Node, Record: *request.Write})
	tag, err := l.config.Store.Write(ctx, key, value, only)
	if err != nil {
		return protocol.Answer{Outcome: protocol.Failed}, err
	}
	return protocol.Answer{Outcome: protocol.Done, Tag: tag}, nil
}

func (l *Leases) read(ctx context.Context, key string) (protocol.Answer, error) {
	value, tag, err := l.config.Store.Get(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return protocol.Answer{Outcome: protocol.Absent}, nil
	}
	if err != nil {
		return protocol.Answer{Outcome: protocol.Failed}, err
	}
	// A record that is damaged is not renewed either, and is revoked like any other.
	var stored storedRecord
	_ = json.Unmarshal(value, &stored)
	return protocol.Answer{Outcome: protocol.Done, Record: stored.Record, Tag: tag}, nil
}

// sleep reports false if ctx ended first.
func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-time.After(pause):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
