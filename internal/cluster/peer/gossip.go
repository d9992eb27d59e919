package peer

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/store"
)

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

// Gossip keeps a Cluster up to date over a real network: it owns the peer port, finds other
// nodes in the store, and watches them with memberlist.
type Gossip struct {
	cluster *Cluster
	config  Config
	address string
	port    *port
	list    *memberlist.Memberlist
	keys    *memberlist.Keyring
	// switching is held to change the keyring, which does not guard that itself.
	switching sync.Mutex
	stop      context.CancelFunc
	tasks     sync.WaitGroup
}

// Listen opens the peer port. The node is alone, with no weight, until Join and SetWeight.
func Listen(config Config) (*Gossip, error) {
	self := Info{
		Name:       config.Name,
		Datacenter: config.Datacenter,
		Started:    time.Now().UTC(),
		CacheMiB:   config.CacheMiB,
		Features:   config.Features,
		Regions:    config.Regions,
	}
	c := newCluster(config.Name+"/"+rand.Text()[:8], self, config.Log)
	port, err := listen(config.Listen, config.Advertise, config.Key, c.server)
	if err != nil {
		return nil, err
	}
	g := &Gossip{cluster: c, config: config, address: port.advertise.String(), port: port, stop: func() {}}
	c.self.Address = g.address
	c.network = g
	identify.Handle(c, func(context.Context, struct{}) (Info, error) { return c.ownInfo(), nil })

	settings := memberlist.DefaultLANConfig()
	settings.Name = c.id
	settings.Transport = port
	settings.Logger = slog.NewLogLogger(config.Log.Handler(), slog.LevelDebug)
	g.keys = new(memberlist.Keyring)
	for _, key := range config.Key.All() {
		_ = g.keys.AddKey(key.Derive("gossip")) // It fails only for a wrong length.
	}
	g.UseCurrentKey()
	settings.Keyring = g.keys
	settings.Delegate = delegate{c}
	settings.Events = delegate{c}
	// Nodes may be 300 ms apart. A probe then needs time for a second try through another node, or
	// over TCP. Being slow to declare a death costs little, as heartbeats notice it first.
	settings.ProbeTimeout = 600 * time.Millisecond
	settings.ProbeInterval = 1500 * time.Millisecond
	settings.SuspicionMult = 3
	settings.TCPTimeout = farDialTimeout
	if g.list, err = memberlist.Create(settings); err != nil {
		_ = port.Shutdown()
		return nil, err
	}
	return g, nil
}

// UseCurrentKey makes gossip follow a change of the current cluster key.
func (g *Gossip) UseCurrentKey() {
	g.switching.Lock()
	defer g.switching.Unlock()
	if current := g.config.Key.Derive("gossip"); !bytes.Equal(current, g.keys.GetPrimaryKey()) {
		_ = g.keys.UseKey(current)
	}
}

// Cluster is the view that the gossip keeps up to date.
func (g *Gossip) Cluster() *Cluster { return g.cluster }

// Leave stops taking requests, lets those in flight finish while ctx lasts, and says goodbye.
func (g *Gossip) Leave(ctx context.Context) {
	g.stop()
	g.tasks.Wait()
	g.port.serving.Store(false)
	g.port.server.Shutdown(ctx)
	_ = g.list.Leave(time.Second)
	_ = g.list.Shutdown()
	g.cluster.closeLinks()
}

func (g *Gossip) dialPeer(ctx context.Context, address string, timeout time.Duration) (net.Conn, error) {
	return dial(ctx, address, g.port.httpTLS, timeout)
}

func (g *Gossip) announce() {
	// The update goes on spreading after the wait for it runs out. Telling some
	// nodes directly means that a small cluster agrees when this returns.
	_ = g.list.UpdateNode(time.Nanosecond)
	var addresses []string
	for _, p := range g.cluster.View().Peers {
		if !p.Self && !p.LastSuspect() {
			addresses = append(addresses, p.Address)
		}
	}
	g.meet(addresses)
}

// delegate takes memberlist's callbacks.
type delegate struct{ cluster *Cluster }

func (d delegate) NodeMeta(int) []byte {
	meta, _ := json.Marshal(d.cluster.ownInfo())
	return meta
}

func (d delegate) NotifyJoin(node *memberlist.Node) { d.NotifyUpdate(node) }

func (d delegate) NotifyUpdate(node *memberlist.Node) {
	var info Info
	if json.Unmarshal(node.Meta, &info) == nil {
		d.cluster.nodeAlive(node.Name, info)
	}
}

func (d delegate) NotifyLeave(node *memberlist.Node) { d.cluster.nodeGone(node.Name) }

func (delegate) NotifyMsg([]byte)                {}
func (delegate) GetBroadcasts(int, int) [][]byte { return nil }
func (delegate) LocalState(bool) []byte          { return nil }
func (delegate) MergeRemoteState([]byte, bool)   {}
