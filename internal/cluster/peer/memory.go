package peer

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"syscall"
	"time"
)

// MemoryNetwork joins nodes within one process, for tests. It has no sockets and no gossip, so
// it runs on a fake clock, and the test says when a node is found dead. Its zero value has no nodes.
type MemoryNetwork struct {
	mu    sync.Mutex
	nodes []*Cluster
	// listeners take the connections to each address.
	listeners map[string]func(net.Conn)
}

// Add returns a node that every other one knows at once. Its peer port is at NAME:1.
func (n *MemoryNetwork) Add(info Info) *Cluster {
	info.Address = net.JoinHostPort(info.Name, "1")
	c := newCluster(info.Name, info, slog.New(slog.DiscardHandler))
	c.network = memoryLink{n, c}
	n.listen(info.Address, c.server.ServeConn)

	n.mu.Lock()
	defer n.mu.Unlock()
	n.nodes = append(n.nodes, c)
	for _, other := range n.nodes {
		c.nodeAlive(other.id, other.ownInfo())
		other.nodeAlive(c.id, info)
	}
	return c
}

// listen gives the connections to an address to accept. With nil they are refused.
func (n *MemoryNetwork) listen(address string, accept func(net.Conn)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.listeners == nil {
		n.listeners = map[string]func(net.Conn){}
	}
	n.listeners[address] = accept
}

// Kill closes a node's peer port and its connections. The others still list it.
func (n *MemoryNetwork) Kill(c *Cluster) {
	n.listen(c.ownInfo().Address, nil)
	c.server.Close()
}

// DeclareDead makes the other nodes drop one, as gossip does some seconds after a death.
func (n *MemoryNetwork) DeclareDead(c *Cluster) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, other := range n.nodes {
		other.nodeGone(c.id)
	}
}

// Close ends every node's connections.
func (n *MemoryNetwork) Close() {
	for _, c := range n.nodes {
		c.closeLinks()
		n.Kill(c)
	}
}

// memoryLink implements network for one node.
type memoryLink struct {
	network *MemoryNetwork
	node    *Cluster
}

func (l memoryLink) dialPeer(_ context.Context, address string, _ time.Duration) (net.Conn, error) {
	l.network.mu.Lock()
	accept := l.network.listeners[address]
	l.network.mu.Unlock()
	if accept == nil {
		return nil, syscall.ECONNREFUSED
	}
	near, far := net.Pipe()
	accept(far)
	return near, nil
}

func (l memoryLink) announce() {
	l.network.mu.Lock()
	defer l.network.mu.Unlock()
	for _, other := range l.network.nodes {
		other.nodeAlive(l.node.id, l.node.ownInfo())
	}
}
