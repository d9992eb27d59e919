package upkeep

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/parallel"
	"github.com/hearth-workers/hearth/internal/store"
)

// Written is a bound on the bytes that each account has added to the store, counted by the nodes that Runs names.
// Two can be compared only if they are of the same runs. Runs is empty if some node's count is not known.
type Written struct {
	Runs  string
	Bytes map[string]int64
}

// WriteCounter is a node's store, with the changes to each account's state counted. Quotas then knows which accounts to measure.
type WriteCounter struct {
	store.Backend
	mu    sync.Mutex
	bytes map[string]int64
}

// CountWrites wraps a store.
func CountWrites(s store.Backend) *WriteCounter {
	return &WriteCounter{Backend: s, bytes: map[string]int64{}}
}

// count takes a delete for one byte, so that any change shows.
func (c *WriteCounter) count(key string, size int) {
	if account := parseStateKey(key).account; account != "" {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.bytes[account] += int64(max(size, 1))
	}
}

func (c *WriteCounter) Write(ctx context.Context, key string, value []byte, only store.Condition) (string, error) {
	defer c.count(key, len(value))
	return c.Backend.Write(ctx, key, value, only)
}

// Delete implements store.Store.
func (c *WriteCounter) Delete(ctx context.Context, key string) error {
	defer c.count(key, 0)
	return c.Backend.Delete(ctx, key)
}

// DeleteIf implements store.Backend.
func (c *WriteCounter) DeleteIf(ctx context.Context, key, tag string) error {
	defer c.count(key, 0)
	return c.Backend.DeleteIf(ctx, key, tag)
}

const askTimeout = 5 * time.Second

var writtenMethod = peer.Method[struct{}, map[string]int64]("written")

// Share answers the other nodes' questions, and returns a function that adds up the counts of all.
func (c *WriteCounter) Share(cluster *peer.Cluster) func(context.Context) Written {
	writtenMethod.Handle(cluster, func(context.Context, struct{}) (map[string]int64, error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		return maps.Clone(c.bytes), nil
	})
	return func(ctx context.Context) Written { return askWritten(ctx, cluster) }
}

func askWritten(ctx context.Context, cluster *peer.Cluster) Written {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	peers := cluster.View().Peers
	sum := Written{Bytes: map[string]int64{}}
	for _, p := range peers {
		sum.Runs += fmt.Sprintln(p.Name, p.Started.UnixNano())
	}
	var mu sync.Mutex
	parallel.Each(peers, func(p *peer.Peer) {
		written, err := writtenMethod.Call(ctx, p, struct{}{})
		mu.Lock()
		defer mu.Unlock()
		if err != nil {
			sum.Runs = ""
		}
		for account, size := range written {
			sum.Bytes[account] += size
		}
	})
	return sum
}
