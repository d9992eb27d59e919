package peer

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth-workers/hearth/internal/httpx/h1"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
)

const (
	idleConnection = time.Minute
	// A connection takes two round trips, which across the world are over half a second before any packet is lost.
	dialTimeout    = time.Second
	farDialTimeout = 3 * time.Second
)

// Cluster is one node's view of the others. It is the one place that says who is alive.
type Cluster struct {
	// id names this run of the node. Gossip would reject a name that came back at a new address.
	id      string
	log     *slog.Logger
	network network
	server  *h1.Server
	methods *http.ServeMux
	// handlers maps the name of each Method to its handler.
	handlers sync.Map
	// relayed maps a kind to its http.HandlerFunc.
	relayed sync.Map
	view    atomic.Pointer[View]

	mu    sync.Mutex
	self  Info
	alive map[string]*Peer // by the ID of their run
}

// network is how a node reaches the others: by sockets and gossip, or in memory for a test.
type network interface {
	// dialPeer connects to a node's peer port.
	dialPeer(ctx context.Context, address string, timeout time.Duration) (net.Conn, error)
	// announce tells the others that this node's Info has changed.
	announce()
}

func newCluster(id string, self Info, log *slog.Logger) *Cluster {
	c := &Cluster{
		id:      id,
		log:     log,
		methods: http.NewServeMux(),
		self:    self,
		alive:   map[string]*Peer{},
	}
	c.server = &h1.Server{Handler: http.HandlerFunc(c.serve), Log: log, MaxHead: 256 << 10, IdleFor: 2 * idleConnection}
	heartbeatMethod.Handle(c, c.answerHeartbeat)
	return c
}

// View is the live nodes at one moment. A change makes a new View.
type View struct {
	Self *Peer
	// Peers includes Self, and is sorted by name.
	Peers []*Peer
	// outdated is closed when there is a newer View.
	outdated chan struct{}
}

// Find returns the node of that name, or nil.
func (v *View) Find(name string) *Peer {
	i, found := slices.BinarySearchFunc(v.Peers, name, func(p *Peer, name string) int {
		return cmp.Compare(p.Name, name)
	})
	if !found {
		return nil
	}
	return v.Peers[i]
}

// Answering returns those of the named nodes that answer heartbeats.
func (v *View) Answering(names []string) []*Peer {
	isLeftOut := func(p *Peer) bool { return !slices.Contains(names, p.Name) || !p.Self && p.LastHealth().Silent }
	return slices.DeleteFunc(slices.Clone(v.Peers), isLeftOut)
}

// Outdated is closed when the cluster has a newer View.
func (v *View) Outdated() <-chan struct{} { return v.outdated }

// View returns the live nodes.
func (c *Cluster) View() *View { return c.view.Load() }

// SetWeight tells the cluster this node's weight.
func (c *Cluster) SetWeight(weight int) {
	c.mu.Lock()
	c.self.Weight = weight
	c.mu.Unlock()
	c.network.announce()
}

func (c *Cluster) ownInfo() Info {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.self
}

func (c *Cluster) newLink(address string, timeout time.Duration) *link {
	dial := func(ctx context.Context) (net.Conn, error) { return c.network.dialPeer(ctx, address, timeout) }
	l := &link{Client: &relay.Client{IdleFor: idleConnection, AwaitsContinue: true, Dial: dial}, stopBeating: func() {}}
	l.init()
	return l
}

// connectLocked gives a node that has just joined its link, and begins the heartbeats to it.
func (c *Cluster) connectLocked(p *Peer) {
	timeout := dialTimeout
	period := beatEvery
	if p.Datacenter != c.self.Datacenter {
		timeout = farDialTimeout
		period *= 2
	}
	p.link = c.newLink(p.Address, timeout)
	if p.Self {
		p.handlers = &c.handlers
		return
	}
	c.log.Info("a node joined", "node", p.Name, "datacenter", p.Datacenter, "address", p.Address)
	life, stop := context.WithCancel(context.Background())
	p.stopBeating = stop
	go keepBeating(life, p, period)
}

// nodeAlive records a node that has joined, or whose Info has changed.
func (c *Cluster) nodeAlive(id string, info Info) {
	p := &Peer{Info: info, Self: id == c.id}
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.alive[id]; old != nil {
		p.link = old.link
	} else {
		c.connectLocked(p)
	}
	c.alive[id] = p
	c.publishLocked()
}

// nodeGone records a node that has left or died. Requests that wait for it fail now.
func (c *Cluster) nodeGone(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.alive[id]
	if p == nil || p.Self {
		return
	}
	c.log.Info("a node is gone", "node", p.Name)
	p.close()
	p.Client.Abort()
	delete(c.alive, id)
	c.publishLocked()
}

// publishLocked makes a new View. A node that restarted is briefly listed twice, and the newer run counts.
func (c *Cluster) publishLocked() {
	peers := slices.SortedFunc(maps.Values(c.alive), func(a, b *Peer) int {
		switch {
		case a.Name != b.Name:
			return cmp.Compare(a.Name, b.Name)
		case a.Self:
			return -1
		case b.Self:
			return 1
		}
		return b.Started.Compare(a.Started)
	})
	peers = slices.CompactFunc(peers, func(a, b *Peer) bool { return a.Name == b.Name })
	if old := c.view.Swap(&View{Self: c.alive[c.id], Peers: peers, outdated: make(chan struct{})}); old != nil {
		close(old.outdated)
	}
}

func (c *Cluster) closeLinks() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.alive {
		p.close()
	}
}
