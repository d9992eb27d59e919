package gateway

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"strings"
	"time"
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
}

func (b *Bucket) sawRead(key string, value []byte) {
	l, ok := parseLease(key, value)
	if !ok {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	p := b.peers[key]
	if p == nil && key != b.lease && time.Now().Before(l.expiry()) {
		p = new(peer)
		b.peers[key] = p
		go b.watch(key, l.Address, p)
	}
	if p != nil {
		p.until = l.expiry()
	}
}

// watch keeps a connection to a peer, so as to learn at once of its end.
func (b *Bucket) watch(key, address string, p *peer) {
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
			time.Sleep(time.Second)
			continue
		}
		stop := context.AfterFunc(b.life, func() { _ = conn.Close() })
		_, _ = io.CopyN(io.Discard, conn, 64<<10)
		stop()
		_ = conn.Close()
		time.Sleep(lookEvery - time.Since(began))
	}
}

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
