package node

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/edge/certs"
)

// While the key is rotated, each node has the old one and the next, and accepts both. The
// catalog says which is current: that one seals, and proves the node to its peers.

// keyQuestion asks a node whether it has the next key. If Catalog is set, it must first reach that change, and act on it.
type keyQuestion struct {
	Next    string `json:"next"`
	Catalog uint64 `json:"catalog,omitempty"`
}

var keyMethod = peer.Method[keyQuestion, none]("key")

func (n *Node) answerKey(ctx context.Context, q keyQuestion) (none, error) {
	if !n.key.Has(q.Next) {
		return none{}, errors.New("it lacks the next key. Restart it with HEARTH_NEXT_CLUSTER_KEY")
	}
	if q.Catalog == 0 {
		return none{}, nil
	}
	snapshot, err := n.catalog.Reach(ctx, q.Catalog)
	if err != nil {
		return none{}, err
	}
	n.gossip.UseCurrentKey()
	if snapshot.Authenticate(derivedToken(n.key)) != nil {
		access := n.Access
		access.Token = derivedToken(n.key)
		err = n.data.writeAccess(access)
	}
	return none{}, err
}

func (n *Node) askAboutKey(ctx context.Context, q keyQuestion) (failures error) {
	ctx, cancel := context.WithTimeout(ctx, describeTimeout)
	defer cancel()
	var mu sync.Mutex
	peer.Each(n.cluster.View().Peers, func(p *peer.Peer) {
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

// rotateKey makes the next key the cluster's, and leaves nothing in the store that only needs the old one.
// After a failure it can be called again, on any node.
func (n *Node) rotateKey(ctx context.Context) (done apitypes.Rotation, _ error) {
	keys := n.key.All()
	if len(keys) == 1 {
		return done, apierror.Invalid("first restart each node with the new key in HEARTH_NEXT_CLUSTER_KEY")
	}
	done.Fingerprint = keys[1].Fingerprint()
	tellNodes := func() error {
		return n.askAboutKey(ctx, keyQuestion{Next: done.Fingerprint, Catalog: n.catalog.Snapshot().Number})
	}
	for _, step := range []func() error{
		func() error { return n.askAboutKey(ctx, keyQuestion{Next: done.Fingerprint}) },
		func() error { return n.catalog.SwitchKey(ctx, done.Fingerprint) },
		tellNodes,
		func() error { return certs.Reseal(ctx, n.store, n.key) },
		func() error { return n.catalog.Reseal(ctx, n.dispatcher.Prestart, tellNodes) },
		func() (err error) {
			done.NewToken, err = n.replaceDerivedToken(ctx, keys[0], keys[1])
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
func (n *Node) replaceDerivedToken(ctx context.Context, old, next clusterkey.Key) (replaced bool, _ error) {
	err := n.catalog.Update(ctx, func(tx *catalog.Tx) error {
		if replaced = tx.Authenticate(derivedToken(old)) != nil; !replaced {
			return nil
		}
		return tx.Bootstrap(derivedToken(next), true)
	})
	return replaced, err
}
