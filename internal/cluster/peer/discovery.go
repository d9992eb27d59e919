package peer

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/store"
)

const (
	recordFolder = "nodes/"
	recordFormat = 1
	// discoverEvery is how often a node looks for nodes that gossip has lost, as after a partition.
	discoverEvery = 10 * time.Second
	// A node rewrites its record now and then. One that nobody rewrites is removed.
	renewEvery = 10 * time.Minute
	staleAfter = time.Hour
	// meetAtOnce is how many nodes are told directly; gossip tells the rest.
	meetAtOnce = 8
)

// addressRecord is a node's address in the store.
type addressRecord struct {
	Format  int       `json:"format"`
	Address string    `json:"address"`
	Written time.Time `json:"written"`
	// Protocol is the version that the node speaks. It is left out for the first.
	Protocol int `json:"protocol,omitempty"`
}

var identify = Method[struct{}, Info]("identify")

func (g *Gossip) recordKey() string { return recordFolder + g.config.Name + ".json" }

func (g *Gossip) readRecord(ctx context.Context, key string) (r addressRecord, ok bool) {
	data, _, err := g.config.Store.Get(ctx, key)
	return r, err == nil && json.Unmarshal(data, &r) == nil
}

func (g *Gossip) writeRecord(ctx context.Context) error {
	data, _ := json.Marshal(addressRecord{
		Format:   recordFormat,
		Address:  g.address,
		Written:  time.Now().UTC(),
		Protocol: protocol,
	})
	return store.Put(ctx, g.config.Store, g.recordKey(), data)
}

// Join starts serving peers, and meets the nodes that the store lists. It
// fails if a live node already has this one's name.
func (g *Gossip) Join(ctx context.Context) error {
	if old, ok := g.readRecord(ctx, g.recordKey()); ok && old.Address != g.address {
		other := &Peer{link: g.cluster.newLink(old.Address, farDialTimeout)}
		defer other.Client.Close()
		if info, err := identify.Call(ctx, other, struct{}{}); err == nil && info.Name == g.config.Name {
			return fmt.Errorf("a node named %q is running at %s. Give this one another --name", info.Name, old.Address)
		}
	}
	g.port.serving.Store(true)
	// Writing before reading means that of two nodes that start together, one sees the other.
	if err := g.writeRecord(ctx); err != nil {
		return fmt.Errorf("writing this node's address to the store: %w", err)
	}
	g.discover(ctx)
	life, stop := context.WithCancel(context.Background())
	g.stop = stop
	g.tasks.Go(func() { g.keepDiscovering(life) })
	return nil
}

// CheckProtocol fails, with its name, if a node that speaks another protocol is running on the store.
// A record may be that of a node that has died, so each such node is asked.
func CheckProtocol(ctx context.Context, s store.Store, key clusterkey.Key) error {
	return eachRecord(ctx, s, func(name string, r addressRecord) error {
		theirs := max(r.Protocol, 1)
		if theirs == protocol {
			return nil
		}
		config, err := tlsConfig(key, httpProtocolOf(theirs))
		if err != nil || !answers(ctx, &tls.Dialer{Config: config}, r.Address) {
			return err
		}
		return fmt.Errorf("the node %q at %s speaks peer protocol %d, and this release speaks %d. "+
			"Stop all nodes, and then start them with one release; see CHANGELOG.md", name, r.Address, theirs, protocol)
	})
}

// CheckStopped fails, with its name, if a node seems to be running on the store. It needs no key.
func CheckStopped(ctx context.Context, s store.Store) error {
	return eachRecord(ctx, s, func(name string, r addressRecord) error {
		if answers(ctx, new(net.Dialer), r.Address) {
			return fmt.Errorf("the node %q is running at %s", name, r.Address)
		}
		return nil
	})
}

type dialer interface {
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

func answers(ctx context.Context, d dialer, address string) bool {
	ctx, cancel := context.WithTimeout(ctx, farDialTimeout)
	defer cancel()
	conn, err := d.DialContext(ctx, "tcp", address)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// eachRecord checks the nodes that the store lists, several at once.
func eachRecord(ctx context.Context, s store.Store, check func(name string, r addressRecord) error) error {
	keys, err := store.List(ctx, s, recordFolder)
	if err != nil {
		return err
	}
	var checks errgroup.Group
	checks.SetLimit(4 * meetAtOnce)
	for _, key := range keys {
		checks.Go(func() error {
			data, _, err := s.Get(ctx, key)
			var r addressRecord
			if err == nil && json.Unmarshal(data, &r) == nil {
				return check(nameIn(key), r)
			}
			if errors.Is(err, store.ErrNotFound) {
				return nil
			}
			return err
		})
	}
	return checks.Wait()
}

func nameIn(key string) string { return strings.TrimSuffix(key[len(recordFolder):], ".json") }

func (g *Gossip) keepDiscovering(life context.Context) {
	for renewed := time.Now(); life.Err() == nil; {
		select {
		case <-life.Done():
		case <-time.After(discoverEvery):
			ctx, cancel := context.WithTimeout(life, discoverEvery)
			if time.Since(renewed) > renewEvery && g.writeRecord(ctx) == nil {
				renewed = time.Now()
			}
			g.discover(ctx)
			cancel()
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = g.config.Store.Delete(ctx, g.recordKey())
}

func (g *Gossip) discover(ctx context.Context) {
	keys, _ := store.List(ctx, g.config.Store, recordFolder)
	rand.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
	for len(keys) > 0 && ctx.Err() == nil {
		var addresses []string
		for ; len(keys) > 0 && len(addresses) < meetAtOnce; keys = keys[1:] {
			if g.cluster.View().Find(nameIn(keys[0])) != nil {
				continue
			}
			if r, ok := g.readRecord(ctx, keys[0]); ok && time.Since(r.Written) > staleAfter {
				_ = g.config.Store.Delete(ctx, keys[0])
			} else if ok && r.Address != g.address {
				addresses = append(addresses, r.Address)
			}
		}
		if g.meet(addresses) {
			return
		}
	}
}

// meet swaps member lists with some of the addresses, and reports whether any answered.
func (g *Gossip) meet(addresses []string) bool {
	var met atomic.Bool
	var calls sync.WaitGroup
	for _, i := range rand.Perm(len(addresses))[:min(len(addresses), meetAtOnce)] {
		calls.Go(func() {
			if n, _ := g.list.Join(addresses[i : i+1]); n > 0 {
				met.Store(true)
			}
		})
	}
	calls.Wait()
	return met.Load()
}

// Missing names the nodes that have a record and are not live. One that stops removes its own.
func (g *Gossip) Missing(ctx context.Context) (names []string) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	keys, _ := store.List(ctx, g.config.Store, recordFolder)
	for _, key := range keys {
		if g.cluster.View().Find(nameIn(key)) == nil {
			names = append(names, nameIn(key))
		}
	}
	return names
}
