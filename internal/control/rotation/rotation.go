// Package rotation replaces the cluster key while the nodes serve. Each node then has the old key and
// the next, and accepts both. The catalog says which is current: that one seals, and proves the node to its peers.
package rotation

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/parallel"
)

const askTimeout = 5 * time.Second

// Config is what a Rotator is made from.
type Config struct {
	Catalog *catalog.Catalog
	Cluster *peer.Cluster
	Key     clusterkey.Key
	// Switched is called on each node once its catalog has a step of the rotation.
	Switched func(*catalog.Snapshot) error
	// ResealCertificates seals those in the store with the current key.
	ResealCertificates func(context.Context) error
	// Prestart starts the versions that sealing Workers' secrets anew has made.
	Prestart func(context.Context, catalog.WorkerKey, []catalog.Traffic)
}

// Rotator is a node's part.
type Rotator struct{ config Config }

// New returns a Rotator that answers its peers once the node has joined.
func New(config Config) *Rotator {
	r := &Rotator{config}
	keyMethod.Handle(config.Cluster, r.answerKey)
	return r
}

type none = struct{}

// keyQuestion asks a node whether it has the next key. If Catalog is set, it must first reach that change, and act on it.
type keyQuestion struct {
	Next    string `json:"next"`
	Catalog uint64 `json:"catalog,omitempty"`
}

var keyMethod = peer.Method[keyQuestion, none]("key")

func (r *Rotator) answerKey(ctx context.Context, q keyQuestion) (none, error) {
	if !r.config.Key.Has(q.Next) {
		return none{}, errors.New("it lacks the next key. Restart it with HEARTH_NEXT_CLUSTER_KEY")
	}
	if q.Catalog == 0 {
		return none{}, nil
	}
	snapshot, err := r.config.Catalog.Reach(ctx, q.Catalog)
	if err != nil {
		return none{}, err
	}
	return none{}, r.config.Switched(snapshot)
}

func (r *Rotator) askAboutKey(ctx context.Context, q keyQuestion) (failures error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var mu sync.Mutex
	parallel.Each(r.config.Cluster.View().Peers, func(p *peer.Peer) {
		if _, err := keyMethod.Call(ctx, p, q); err != nil {
			mu.Lock()
			defer mu.Unlock()
			failures = errors.Join(failures, fmt.Errorf("node %s: %w", p.Name, err))
		}
	})
	if failures != nil {
		return apierror.New(http.StatusConflict, apierror.CodeInvalid, "%v", failures)
	}
	return nil
}

// Rotate makes the next key the cluster's, and leaves nothing in the store that only needs the old one.
// After a failure it can be called again, on any node.
func (r *Rotator) Rotate(ctx context.Context) (done apitypes.Rotation, _ error) {
	keys := r.config.Key.All()
	if len(keys) == 1 {
		return done, apierror.Invalid("first restart each node with the new key in HEARTH_NEXT_CLUSTER_KEY")
	}
	done.Fingerprint = keys[1].Fingerprint()
	tellNodes := func() error {
		return r.askAboutKey(ctx, keyQuestion{Next: done.Fingerprint, Catalog: r.config.Catalog.Snapshot().Number})
	}
	for _, step := range []func() error{
		func() error { return r.askAboutKey(ctx, keyQuestion{Next: done.Fingerprint}) },
		func() error { return r.config.Catalog.SwitchKey(ctx, done.Fingerprint) },
		tellNodes,
		func() error { return r.config.ResealCertificates(ctx) },
		func() error { return r.config.Catalog.Reseal(ctx, r.config.Prestart, tellNodes) },
		func() (err error) {
			done.NewToken, err = r.replaceDerivedToken(ctx, keys[0], keys[1])
			return err
		},
		tellNodes,
	} {
		if err := step(); err != nil {
			return done, err
		}
	}
	return done, nil
}

// replaceDerivedToken reports whether the operator's token was one that the old key gives.
func (r *Rotator) replaceDerivedToken(ctx context.Context, old, next clusterkey.Key) (replaced bool, _ error) {
	err := r.config.Catalog.Update(ctx, func(tx *catalog.Tx) error {
		if replaced = tx.Authenticate(old.APIToken()) != nil; !replaced {
			return nil
		}
		return tx.Bootstrap(next.APIToken(), true)
	})
	return replaced, err
}
