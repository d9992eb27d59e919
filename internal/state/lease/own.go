package lease

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/httpx/gate"
	"github.com/hearth-workers/hearth/internal/layout"
	"github.com/hearth-workers/hearth/internal/state/lease/protocol"
)

// keepUnused is how long a lease outlasts its last instance, so that the next one need not wait for a new lease.
const keepUnused = 3 * time.Second

// ErrCutOff means that the node has failed for long to get a lease. It goes on trying.
var ErrCutOff = errors.New("this node cannot renew its lease in the store")

// Lease is one that this node holds, or has held.
type Lease struct {
	Holder
	// Gate is open while the lease is valid, and shut once it has ended.
	Gate *gate.Gate

	leases *Leases
	life   context.Context
	end    context.CancelFunc
	// The lock of leases guards these.
	users    int
	lastUsed time.Time
}

// Life ends when the lease has. Instances that are left must then be killed.
func (l *Lease) Life() context.Context { return l.life }

// Acquire returns the node's lease once that is valid. Call Release when the host has ended.
func (l *Leases) Acquire(ctx context.Context) (*Lease, error) {
	for {
		own, err := l.use()
		if err != nil {
			return nil, err
		}
		err = own.Gate.Wait(ctx)
		if err == nil {
			return own, nil
		}
		own.Release()
		if !errors.Is(err, gate.ErrShut) {
			return nil, err
		}
	}
}

func (l *Leases) use() (*Lease, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.life.Err() != nil:
		return nil, l.life.Err()
	case l.cutOff:
		return nil, ErrCutOff
	case l.own == nil:
		l.beginLocked()
	}
	l.own.users++
	return l.own, nil
}

// Release undoes one Acquire.
func (l *Lease) Release() {
	l.leases.mu.Lock()
	defer l.leases.mu.Unlock()
	l.users--
	l.lastUsed = time.Now()
}

func (l *Leases) beginLocked() {
	own := &Lease{
		Holder: Holder{Lease: catalog.NewID(), Node: l.config.Cluster.View().Self.Name},
		Gate:   gate.New(),
		leases: l,
	}
	own.life, own.end = context.WithCancel(l.life)
	l.own = own
	l.tasks.Go(own.hold)
}

// hold is a lease's whole life.
func (l *Lease) hold() {
	leases := l.leases
	defer l.deleteRecord()
	holder := protocol.NewHolder(protocol.Default, time.Now())
	// Before its record exists, an observer would take the lease for one that has ended.
	announce := sync.OnceFunc(func() { leases.config.Cluster.SetStatus(func(s *peer.Status) { s.Lease = l.Lease }) })
	var lastFailure error
	for {
		request := holder.Next(time.Now())
		answer, err := leases.ask(l.life, l.Holder, request)
		pause := holder.Answered(time.Now(), answer)
		lastFailure = cmp.Or(err, lastFailure)
		if holder.Ended() {
			l.lose(holder.Revoked(), lastFailure)
			return
		}
		if request.Write != nil && err == nil {
			announce()
			leases.setCutOff(false)
			l.Gate.OpenUntil(holder.ValidUntil())
		}
		sleep(l.life, pause)
		if l.endIfUnused() {
			return
		}
	}
}

// lose ends a lease that was revoked, or could not be renewed.
func (l *Lease) lose(revoked bool, cause error) {
	leases := l.leases
	if revoked {
		leases.config.Log.Warn("another node has revoked this one's lease, so its hosts end")
	} else if leases.setCutOff(true) {
		leases.config.Log.Error("cannot renew this node's lease; its Workers run without their objects", "error", cause)
	}
	leases.mu.Lock()
	defer leases.mu.Unlock()
	l.endLocked()
	// Getting the next lease is how the node learns that the store is back.
	if leases.cutOff && leases.life.Err() == nil {
		leases.beginLocked()
	}
}

func (l *Lease) endIfUnused() bool {
	l.leases.mu.Lock()
	defer l.leases.mu.Unlock()
	unused := l.users == 0 && time.Since(l.lastUsed) > keepUnused && !l.leases.cutOff
	if unused || l.life.Err() != nil {
		l.endLocked()
		return true
	}
	return false
}

func (l *Lease) endLocked() {
	l.Gate.Shut()
	l.end()
	l.leases.own = nil
	l.leases.config.Cluster.SetStatus(func(s *peer.Status) { s.Lease = "" })
}

// deleteRecord spares others the wait for a lease whose gate is shut. If it fails, they revoke the lease.
func (l *Lease) deleteRecord() {
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	_ = l.leases.config.Store.Delete(ctx, layout.NodeLease(l.Lease))
}

// setCutOff reports whether that is a change.
func (l *Leases) setCutOff(cutOff bool) (changed bool) {
	l.mu.Lock()
	changed = l.cutOff != cutOff
	l.cutOff = cutOff
	l.mu.Unlock()
	if changed {
		if !cutOff {
			l.config.Log.Info("this node has a lease again")
		}
		l.config.OnCutOff(cutOff)
	}
	return changed
}

// CutOff reports whether Acquire would fail with ErrCutOff.
func (l *Leases) CutOff() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.cutOff
}

// Holds reports whether the lease is this node's own, and has not ended.
func (l *Leases) Holds(lease string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.own != nil && l.own.Lease == lease
}
