package peer

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth-workers/hearth/internal/store"
)

const (
	recordFolder = "nodes/"
	recordFormat = 1
	// lookEvery is how often a node looks for nodes that gossip has lost, as after a partition.
	lookEvery = 10 * time.Second
	// A node rewrites its record now and then. One that nobody rewrites is removed.
	renewEvery = 10 * time.Minute
	staleAfter = time.Hour
	// meetAtOnce is how many nodes are told directly; gossip tells the rest.
	meetAtOnce = 8
)

// record is a node's address in the store.
type record struct {
	Format  int       `json:"format"`
	Address string    `json:"address"`
	Written time.Time `json:"written"`
}

var identify = Method[struct{}, Info]("identify")

func (c *Cluster) recordKey() string { return recordFolder + c.config.Name + ".json" }

func (c *Cluster) readRecord(ctx context.Context, key string) (r record, ok bool) {
	data, _, err := c.config.Store.Get(ctx, key)
	return r, err == nil && json.Unmarshal(data, &r) == nil
}

func (c *Cluster) writeRecord(ctx context.Context) error {
	data, _ := json.Marshal(record{Format: recordFormat, Address: c.self.Address, Written: time.Now().UTC()})
	return store.Put(ctx, c.config.Store, c.recordKey(), data)
}

// Join starts serving peers, and meets the nodes that the store lists. It
// fails if a live node already has this one's name.
func (c *Cluster) Join(ctx context.Context) error {
	if old, ok := c.readRecord(ctx, c.recordKey()); ok && old.Address != c.self.Address {
		other := &Peer{link: c.newLink(old.Address)}
		defer other.Client.Close()
		if info, err := identify.Call(ctx, other, struct{}{}); err == nil && info.Name == c.config.Name {
			return fmt.Errorf("a node named %q is running at %s. Give this one another --name", info.Name, old.Address)
		}
	}
	c.port.serving.Store(true)
	// Writing before reading means that of two nodes that start together, one sees the other.
	if err := c.writeRecord(ctx); err != nil {
		return fmt.Errorf("writing this node's address to the store: %w", err)
	}
	c.look(ctx)
	life, stop := context.WithCancel(context.Background())
	c.stop = stop
	c.tasks.Go(func() { c.keepLooking(life) })
	return nil
}

func (c *Cluster) keepLooking(life context.Context) {
	for renewed := time.Now(); life.Err() == nil; {
		select {
		case <-life.Done():
		case <-time.After(lookEvery):
			ctx, cancel := context.WithTimeout(life, lookEvery)
			if time.Since(renewed) > renewEvery && c.writeRecord(ctx) == nil {
				renewed = time.Now()
			}
			c.look(ctx)
			cancel()
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = c.config.Store.Delete(ctx, c.recordKey())
}

func (c *Cluster) look(ctx context.Context) {
	keys, _ := store.List(ctx, c.config.Store, recordFolder)
	rand.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
	for len(keys) > 0 && ctx.Err() == nil {
		var addresses []string
		for ; len(keys) > 0 && len(addresses) < meetAtOnce; keys = keys[1:] {
			if c.View().Find(strings.TrimSuffix(keys[0][len(recordFolder):], ".json")) != nil {
				continue
			}
			if r, ok := c.readRecord(ctx, keys[0]); ok && time.Since(r.Written) > staleAfter {
				_ = c.config.Store.Delete(ctx, keys[0])
			} else if ok && r.Address != c.self.Address {
				addresses = append(addresses, r.Address)
			}
		}
		if c.meet(addresses) {
			return
		}
	}
}

// meet swaps member lists with some of the addresses, and reports whether any answered.
func (c *Cluster) meet(addresses []string) bool {
	var met atomic.Bool
	var calls sync.WaitGroup
	for _, i := range rand.Perm(len(addresses))[:min(len(addresses), meetAtOnce)] {
		calls.Go(func() {
			if n, _ := c.list.Join(addresses[i : i+1]); n > 0 {
				met.Store(true)
			}
		})
	}
	calls.Wait()
	return met.Load()
}
