package s3gateway

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"strings"
	"time"
)

// This package relies on how workerd lays out its bucket, which is no public
// contract. A lease is v1/nodes/<node>.json, and a pending alarm is
// v1/alarms/<node>/k<due time in hex ms>/<class>/<object>/<serial>.

const (
	leaseFolder = "v1/nodes/"
	alarmFolder = "v1/alarms/"
	leaseTime   = 20 * time.Second
)

// observed is what the bucket's traffic has shown of its instance.
type observed struct {
	listener   net.Listener
	lease      string // its own
	left       bool
	peers      map[string]*peer // by their leases
	wrote      time.Time
	complained time.Time
}

type lease struct {
	Address string `json:"address"`
	Expires int64  `json:"expires_ms"`
}

func (l lease) expiry() time.Time { return time.UnixMilli(l.Expires) }

func parseLease(key string, value []byte) (l lease, ok bool) {
	ok = strings.HasPrefix(key, leaseFolder) && strings.HasSuffix(key, ".json") && json.Unmarshal(value, &l) == nil
	return l, ok
}

// sawWrite runs before a write, which may happen although its answer is lost.
func (b *Bucket) sawWrite(key string, value []byte) {
	l, isLease := parseLease(key, value)
	b.mu.Lock()
	defer b.mu.Unlock()
	if isLease && b.lease == "" {
		b.lease = key
		b.note(b.leaseKey(key), l.Address)
	} else if !strings.HasPrefix(key, leaseFolder) {
		b.wrote = time.Now()
	}
}

func (b *Bucket) sawWritten(key string, value []byte) {
	if l, ok := parseLease(key, value); ok {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.left = b.left || key == b.lease && l.Expires == 0
	}
}

func (b *Bucket) leaseKey(key string) string { return b.group + strings.TrimPrefix(key, "v1/") }

// Activity is what a bucket knows of its instance.
type Activity struct {
	// Wrote is when it last wrote anything but its lease.
	Wrote time.Time
	// Left is set once it has handed over its objects and given up its lease.
	Left bool
	// Alone is set if it knows of no other live instance in its group.
	Alone bool
}

// Activity returns what has been seen so far.
func (b *Bucket) Activity() Activity {
	b.mu.Lock()
	defer b.mu.Unlock()
	alone := true
	for _, p := range b.peers {
		alone = alone && time.Now().After(p.until)
	}
	return Activity{b.wrote, b.left, alone}
}

func (b *Bucket) complain(ctx context.Context, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if ctx.Err() == nil && time.Since(b.complained) > 10*time.Second {
		b.complained = time.Now()
		b.log.Error("the store failed a stateful Worker", "error", err)
	}
}

// Close ends the bucket of an instance whose process has ended. If that still has
// a lease, Close expires it, so that its objects can be taken over at once. It
// keeps trying while ctx lasts, and the lease would.
func (b *Bucket) Close(ctx context.Context) {
	b.end()
	_ = b.listener.Close()
	b.serving.Wait()
	drain, cancel := context.WithTimeout(context.Background(), time.Second)
	b.server.Shutdown(drain)
	cancel()
	b.mu.Lock()
	lease, left := b.lease, b.left
	b.mu.Unlock()
	for began := time.Now(); lease != "" && !left && time.Since(began) < leaseTime; time.Sleep(100 * time.Millisecond) {
		left = b.fence(b.leaseKey(lease)) == nil || ctx.Err() != nil
	}
	if lease != "" {
		_ = os.Remove(b.notePath(lease))
	}
}
