package tunnel

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/backoff"

	"golang.org/x/net/netutil"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/sandbox"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/state/lease"
	"github.com/hearth-workers/hearth/internal/state/roster"
)

// End is one host's end of the tunnels.
type End struct {
	// Advertise is where the other members dial the host, and Bind where it listens for its node.
	Advertise, Bind netip.AddrPort

	tunnels *Tunnels
	worker  catalog.WorkerKey
	lease   *lease.Lease
	// network is nil for a host that shares the machine's.
	network *sandbox.Network
	find    func(address string) (roster.Target, bool)
	// started is closed once find is set.
	started   chan struct{}
	accepting sync.WaitGroup
}

// NewEnd returns that of a host that is about to join.
func (t *Tunnels) NewEnd(worker catalog.WorkerKey, own *lease.Lease, host workerd.Connections) (*End, error) {
	e := &End{Advertise: host.Advertise, Bind: host.Bind, tunnels: t, worker: worker, lease: own, network: host.Network}
	e.started = make(chan struct{})
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ends[e.destination()] != nil {
		return nil, errors.New("another host of the Worker has drawn the same address")
	}
	t.ends[e.destination()] = e
	return e, nil
}

func (e *End) destination() destination {
	return destination{Worker: e.worker, Lease: e.lease.Lease, Address: e.Advertise.String()}
}

// Start begins to carry the connections that the host dials. find says which member has an address.
func (e *End) Start(find func(address string) (roster.Target, bool)) {
	e.find = find
	close(e.started)
	if e.network != nil {
		e.accepting.Go(func() { e.accept(e.network.Listener(workerd.MembersPort)) })
	}
}

// Expose makes a member's address lead to this end, until ctx ends. In a network of the host's
// own they all do already.
func (e *End) Expose(ctx context.Context, address string) {
	if e.network != nil {
		return
	}
	listener, err := e.tunnels.Listen(address)
	if err != nil {
		e.tunnels.log.Error("cannot listen for a stateful Worker's calls to another instance", "error", err)
		return
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	go func() {
		<-e.started
		e.accept(listener)
	}()
}

func (e *End) accept(listener net.Listener) {
	listener = netutil.LimitListener(listener, maxConnections)
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			// The node is out of descriptors.
			time.Sleep(backoff.Brief.First)
			continue
		}
		go func() {
			from := e.lease.Gate.Conn(conn)
			defer from.Close()
			address := conn.LocalAddr().String()
			if target, found := e.find(address); found {
				e.tunnels.carry(from, destination{Worker: e.worker, Lease: target.Lease, Address: address}, target)
			}
		}()
	}
}

// dial connects to the host.
func (e *End) dial(ctx context.Context) (conn net.Conn, err error) {
	if e.network != nil {
		conn, err = e.network.Dial(ctx, e.Bind)
	} else {
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", e.Bind.String())
	}
	if err != nil {
		return nil, err
	}
	return e.lease.Gate.Conn(conn), nil
}

// Close is for when the host's process has ended, which has closed its network and its connections.
func (e *End) Close() {
	e.tunnels.mu.Lock()
	delete(e.tunnels.ends, e.destination())
	e.tunnels.mu.Unlock()
	e.accepting.Wait()
}
