package lease

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"path"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/store"
)

// A lease may be cut short only by a node that knows its process to be dead: a live one would
// go on serving by its own clock. So only the node that started the process does it. It keeps
// a file for each lease, so that it still knows them after it was killed itself.

const (
	expireTimeout    = 2 * time.Second
	expireRetryAfter = 100 * time.Millisecond
	// atOnce bounds the leases that are read or written together.
	atOnce = 16
)

// heldLease is the file for one lease.
type heldLease struct {
	Format int `json:"format"`
	// Key is the lease's in the store.
	Key     string `json:"key"`
	Address string `json:"address"`
}

const heldLeaseFormat = 1

func (l *Leases) fileFor(key string) string { return filepath.Join(l.Dir, path.Base(key)) }

// remember may fail. After a crash the lease then runs out by itself.
func (l *Leases) remember(key, address string) {
	text, _ := json.Marshal(heldLease{Format: heldLeaseFormat, Key: key, Address: address})
	_ = os.MkdirAll(l.Dir, 0o700)
	_ = os.WriteFile(l.fileFor(key), text, 0o600)
}

func (l *Leases) forget(key string) { _ = os.Remove(l.fileFor(key)) }

// ExpireLeftovers expires the leases that the node's last run left. Call it before any instance starts.
func (l *Leases) ExpireLeftovers() {
	files, _ := filepath.Glob(filepath.Join(l.Dir, "*.json"))
	var work errgroup.Group
	work.SetLimit(atOnce)
	for _, file := range files {
		work.Go(func() error {
			var held heldLease
			text, _ := os.ReadFile(file)
			if json.Unmarshal(text, &held) == nil && held.Format == heldLeaseFormat && refusesConnections(held.Address) {
				_ = l.expire(held.Key)
			}
			return os.Remove(file)
		})
	}
	_ = work.Wait()
}

// refusesConnections is proof that a process is gone. Outside Linux, or if the node's folder is a
// copy, the process of an earlier run may still be there.
func refusesConnections(address string) bool {
	conn, err := net.DialTimeout("tcp", address, time.Second)
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

// expireWithRetries tries at least once, even if ctx has ended.
func (l *Leases) expireWithRetries(ctx context.Context, key string) {
	ctx, cancel := context.WithTimeout(ctx, duration)
	defer cancel()
	for l.expire(key) != nil {
		select {
		case <-time.After(expireRetryAfter):
		case <-ctx.Done():
			return
		}
	}
}

// expire sets a lease's expiry to 0, and keeps the rest of workerd's record.
func (l *Leases) expire(key string) error {
	ctx, cancel := context.WithTimeout(context.Background(), expireTimeout)
	defer cancel()
	value, tag, err := l.Store.Get(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal(value, &fields) != nil || fields == nil {
		return nil // It is no lease, and another try would find the same.
	}
	fields["expires_ms"] = json.RawMessage("0")
	value, _ = json.Marshal(fields)
	_, err = l.Store.Write(ctx, key, value, store.Condition(tag))
	return err
}
