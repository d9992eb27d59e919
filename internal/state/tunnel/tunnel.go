// Package tunnel carries what the hosts of a group say to each other.
//
// A host has no way to another machine. Each has a made-up address on loopback, and its node
// listens wherever the others' addresses lead. What is dialed there goes over the peer port to the
// member's node, which dials the member. A host so reaches only its own group, nothing is in
// clear between machines, and a fenced node can hold it all back.
package tunnel

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/backoff"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/state/lease"
	"github.com/hearth-workers/hearth/internal/state/roster"
)

const (
	// openTimeout is under the 5 s after which workerd gives up on a connection.
	openTimeout = 4 * time.Second
	// maxConnections bounds those that one host has dialed. workerd keeps a few to each member.
	maxConnections = 4096
)

// destination is a member, as one node names it to another.
type destination struct {
	Worker  catalog.WorkerKey `json:"worker"`
	Lease   string            `json:"lease"`
	Address string            `json:"address"`
}

var memberStream = peer.Stream[destination]("tunnel")

// Tunnels is a node's part.
type Tunnels struct {
	// Listen takes a member's address on the machine's own loopback. A test on a fake clock replaces it.
	Listen func(address string) (net.Listener, error)

	cluster *peer.Cluster
	leases  *lease.Leases
	log     *slog.Logger

	mu   sync.Mutex
	ends map[destination]*End
}

// New returns Tunnels, which answers its peers once the node has joined.
func New(cluster *peer.Cluster, leases *lease.Leases, log *slog.Logger) *Tunnels {
	t := &Tunnels{Listen: listenShared, cluster: cluster, leases: leases, log: log, ends: map[destination]*End{}}
	memberStream.Handle(cluster, t.dialOwn)
	return t
}

var errNotHeld = errors.New("this node does not hold the member's lease")

// dialOwn connects to a member on this node.
func (t *Tunnels) dialOwn(ctx context.Context, to destination) (net.Conn, error) {
	t.mu.Lock()
	end := t.ends[to]
	t.mu.Unlock()
	switch {
	case end != nil:
		return end.dial(ctx)
	case t.leases.Holds(to.Lease):
		return nil, peer.ErrGone
	}
	// Only the lease's end can say what became of an earlier run's process.
	return nil, errNotHeld
}

// open connects to a member on any node. It tries again while the node may only be slow.
func (t *Tunnels) open(ctx context.Context, node string, to destination) (conn net.Conn, reader io.Reader, err error) {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	backoff.Brief.Retry(ctx, func() (done bool) {
		switch p := t.cluster.View().Find(node); {
		case p == nil || p.LastHealth().Silent:
			err = errors.New("the member's node is silent")
		case p.Self:
			conn, err = t.dialOwn(ctx, to)
			reader = conn
		default:
			conn, reader, err = memberStream.Open(ctx, p, to)
			if err != nil && !errors.Is(err, peer.ErrGone) && !errors.Is(err, peer.ErrRefused) {
				p.BeatNow()
				return false
			}
		}
		return true
	})
	return conn, reader, err
}

// carry joins a connection that a host has dialed to its member, until either ends it.
func (t *Tunnels) carry(from net.Conn, to destination, target roster.Target) {
	far, reader, err := t.open(target.Reach, target.Node, to)
	if errors.Is(err, peer.ErrGone) {
		target.Gone()
	}
	if err != nil {
		t.log.Debug("cannot reach a member", "worker", to.Worker, "node", target.Node, "error", err)
		return
	}
	defer far.Close()
	defer context.AfterFunc(target.Reach, func() {
		_ = from.Close()
		_ = far.Close()
	})()
	relay.Join(from, from, far, endReporter{reader, func() { t.leases.Recheck(target.Holder) }}, peer.StreamGrace)
}

// endReporter tells when a connection's far side has ended, which may be the first sign of a node's death.
type endReporter struct {
	io.Reader
	report func()
}

func (r endReporter) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil {
		r.report()
	}
	return n, err
}
