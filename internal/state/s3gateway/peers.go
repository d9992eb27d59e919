package s3gateway

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"path"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/store"
)

// When an object's instance is dead and its lease is not, workerd fails a fetch at once,
// and an RPC after looking up the leader for under a second. So the bucket watches its
// instance's peers. Losing one turns on the probes of workers/handover.ts, which are RPCs,
// and their lookups are answered only when the object can be taken over.

const (
	leaderFile = "/leader.json"
	lookEvery  = 100 * time.Millisecond
)

var peerDialer = net.Dialer{Timeout: time.Second}

// peer is another instance of the group.
type peer struct {
	// until is when its lease runs out.
	until time.Time
	lost  bool
	// tried is closed once lost can be believed.
	tried chan struct{}
}

// sawRead returns the peer whose lease this is, if any.
func (b *Bucket) sawRead(key string, value []byte) *peer {
	l, ok := parseLease(key, value)
	if !ok {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	p := b.peers[key]
	if p == nil && key != b.lease && time.Now().Before(l.expiry()) {
		p = &peer{tried: make(chan struct{})}
		b.peers[key] = p
		go b.watch(key, l.Address, p)
	}
	if p != nil {
		p.until = l.expiry()
	}
	return p
}

// watch keeps a connection to a peer, so as to learn at once of its end.
func (b *Bucket) watch(key, address string, p *peer) {
	tried := sync.OnceFunc(func() { close(p.tried) })
	defer tried()
	for over := false; !over && b.life.Err() == nil; {
		began := time.Now()
		conn, err := peerDialer.DialContext(b.life, "tcp", address)
		b.mu.Lock()
		if p.lost, over = err != nil, time.Now().After(p.until); over {
			delete(b.peers, key)
		}
		b.mu.Unlock()
		if err != nil {
			b.onLoss()
			tried()
			time.Sleep(time.Second)
			continue
		}
		tried()
		stop := context.AfterFunc(b.life, func() { _ = conn.Close() })
		_, _ = io.CopyN(io.Discard, conn, 64<<10)
		stop()
		_ = conn.Close()
		// A dying process can close its connections before its listener, which then takes one more.
		if lasted := time.Since(began); lasted < lookEvery && b.life.Err() == nil {
			b.onLoss()
			time.Sleep(lookEvery - lasted)
		}
	}
}

// meetPeers tries each instance that has a lease. Should the store fail, they are met when workerd reads their leases.
func (b *Bucket) meetPeers() {
	defer close(b.met)
	ctx, cancel := context.WithTimeout(b.life, 2*time.Second)
	defer cancel()
	keys, _ := store.List(ctx, b.store, b.leaseKey(leaseFolder))
	var meetings errgroup.Group
	meetings.SetLimit(16)
	for _, key := range keys {
		meetings.Go(func() error {
			value, _, _ := b.store.Get(ctx, key)
			if p := b.sawRead(leaseFolder+path.Base(key), value); p != nil {
				<-p.tried
			}
			return nil
		})
	}
	_ = meetings.Wait()
}

// Met is closed once onLoss has been called for the peers that were dead before the instance began.
func (b *Bucket) Met() <-chan struct{} { return b.met }

func (b *Bucket) isLost(lease string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.peers[lease] != nil && b.peers[lease].lost
}

// awaitLeader waits while a leader's record names a lost peer that has a lease, and reports whether it did name one.
func (b *Bucket) awaitLeader(ctx context.Context, key string, value []byte) bool {
	var leader struct{ Node string }
	if !strings.HasPrefix(key, "v1/do/") || !strings.HasSuffix(key, leaderFile) || json.Unmarshal(value, &leader) != nil {
		return false
	}
	lease := leaseFolder + leader.Node + ".json"
	if !b.isLost(lease) {
		return false
	}
	select {
	case <-b.waits.DoChan(lease, func() (any, error) { b.awaitLease(lease); return nil, nil }):
	case <-ctx.Done():
	}
	return true
}

// awaitLease gives up after a lease's time: one that is renewed is of a peer which only this node cannot reach.
func (b *Bucket) awaitLease(key string) {
	ctx, cancel := context.WithTimeout(b.life, leaseTime+time.Second)
	defer cancel()
	for ; b.isLost(key); time.Sleep(lookEvery) {
		value, _, err := b.store.Get(ctx, b.leaseKey(key))
		if l, ok := parseLease(key, value); err != nil || !ok || time.Now().After(l.expiry()) {
			return
		}
	}
}
