package peer

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/httpx/h1"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/store"
)

const idleConnection = time.Minute

// Config is what a node joins a cluster with.
type Config struct {
	Name, Datacenter  string
	Listen, Advertise string
	CacheMiB          int
	Features, Regions []string
	Key               clusterkey.Key
	Store             store.Store
	Log               *slog.Logger
}

// Cluster is one node's view of the others.
type Cluster struct {
	config  Config
	id      string // of this process: gossip would reject a name that returns at a new address
	port    *port
	list    *memberlist.Memberlist
	methods *http.ServeMux
	relayed map[string]http.HandlerFunc
	view    atomic.Pointer[View]
	stop    context.CancelFunc
	tasks   sync.WaitGroup

	mu      sync.Mutex
	self    Info
	members map[string]*Peer // by process ID
}

// View is the live nodes at one moment. A change makes a new View.
type View struct {
	Self *Peer
	// Peers includes Self, and is sorted by name.
	Peers []*Peer
}

// Find returns the node of that name, or nil.
func (v *View) Find(name string) *Peer {
	i, found := slices.BinarySearchFunc(v.Peers, name, func(p *Peer, name string) int { return cmp.Compare(p.Name, name) })
	if !found {
		return nil
	}
	return v.Peers[i]
}

// Listen opens the peer port. The node is alone, with no weight, until Join and SetWeight.
func Listen(config Config) (*Cluster, error) {
	server := &h1.Server{Log: config.Log, MaxHead: 256 << 10, IdleFor: 2 * idleConnection}
	port, err := listen(config.Listen, config.Advertise, config.Key, server)
	if err != nil {
		return nil, err
	}
	c := &Cluster{
		config: config, id: config.Name + "/" + rand.Text()[:8], port: port,
		methods: http.NewServeMux(), relayed: map[string]http.HandlerFunc{}, members: map[string]*Peer{}, stop: func() {},
		self: Info{CacheMiB: config.CacheMiB, Features: config.Features, Regions: config.Regions, Name: config.Name, Datacenter: config.Datacenter, Address: port.advertise.String(), Started: time.Now().UTC()},
	}
	server.Handler = http.HandlerFunc(c.serve)
	identify.Handle(c, func(context.Context, struct{}) (Info, error) { return c.View().Self.Info, nil })

	settings := memberlist.DefaultLANConfig()
	settings.Name, settings.Transport, settings.Logger = c.id, port, slog.NewLogLogger(config.Log.Handler(), slog.LevelDebug)
	settings.SecretKey = config.Key.Derive("gossip")
	settings.Delegate, settings.Events = gossip{c}, gossip{c}
	settings.TCPTimeout = 2 * time.Second
	if c.list, err = memberlist.Create(settings); err != nil {
		_ = port.Shutdown()
		return nil, err
	}
	return c, nil
}

// View returns the live nodes.
func (c *Cluster) View() *View { return c.view.Load() }

// SetWeight tells the cluster this node's weight.
func (c *Cluster) SetWeight(weight int) {
	c.mu.Lock()
	c.self.Weight = weight
	c.mu.Unlock()
	// The update goes on spreading after the wait for it runs out. Telling some
	// nodes directly means that a small cluster agrees when this returns.
	_ = c.list.UpdateNode(time.Nanosecond)
	var addresses []string
	for _, p := range c.View().Peers {
		if !p.Self && !p.Avoided() {
			addresses = append(addresses, p.Address)
		}
	}
	c.meet(addresses)
}

// Each calls do for several nodes at once, and waits.
func Each(peers []*Peer, do func(*Peer)) {
	var calls sync.WaitGroup
	for _, p := range peers {
		calls.Go(func() { do(p) })
	}
	calls.Wait()
}

// Leave stops taking requests, lets those in flight finish while ctx lasts, and says goodbye.
func (c *Cluster) Leave(ctx context.Context) {
	c.stop()
	c.tasks.Wait()
	c.port.serving.Store(false)
	c.port.server.Shutdown(ctx)
	_ = c.list.Leave(time.Second)
	_ = c.list.Shutdown()
	for _, p := range c.View().Peers {
		p.Client.Close()
	}
}

func (c *Cluster) newLink(address string) *link {
	return &link{Client: &relay.Client{IdleFor: idleConnection, Asks: true, Dial: func(ctx context.Context) (net.Conn, error) {
		return dial(ctx, address, c.port.httpTLS, dialTimeout)
	}}}
}

// publish needs the lock. A node that restarted is briefly listed twice, and the newer one counts.
func (c *Cluster) publish() {
	peers := slices.SortedFunc(maps.Values(c.members), func(a, b *Peer) int {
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
	c.view.Store(&View{Self: c.members[c.id], Peers: slices.CompactFunc(peers, func(a, b *Peer) bool { return a.Name == b.Name })})
}

// gossip takes memberlist's callbacks.
type gossip struct{ *Cluster }

func (g gossip) NodeMeta(int) []byte {
	g.mu.Lock()
	defer g.mu.Unlock()
	meta, _ := json.Marshal(g.self)
	return meta
}

func (g gossip) NotifyJoin(node *memberlist.Node) { g.NotifyUpdate(node) }

func (g gossip) NotifyUpdate(node *memberlist.Node) {
	p := &Peer{Self: node.Name == g.id}
	if json.Unmarshal(node.Meta, &p.Info) != nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if old := g.members[node.Name]; old != nil {
		p.link = old.link
	} else if p.link = g.newLink(p.Address); !p.Self {
		g.config.Log.Info("a node joined", "node", p.Name, "datacenter", p.Datacenter, "address", p.Address)
	}
	g.members[node.Name] = p
	g.publish()
}

func (g gossip) NotifyLeave(node *memberlist.Node) {
	g.mu.Lock()
	defer g.mu.Unlock()
	p := g.members[node.Name]
	if p == nil || p.Self {
		return
	}
	g.config.Log.Info("a node is gone", "node", p.Name)
	p.Client.Close()
	p.Client.Abort()
	delete(g.members, node.Name)
	g.publish()
}

func (gossip) NotifyMsg([]byte)                {}
func (gossip) GetBroadcasts(int, int) [][]byte { return nil }
func (gossip) LocalState(bool) []byte          { return nil }
func (gossip) MergeRemoteState([]byte, bool)   {}
