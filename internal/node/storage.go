package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/hearth-workers/hearth/internal/upkeep"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/migrate"
	"github.com/hearth-workers/hearth/internal/node/stores"
	"github.com/hearth-workers/hearth/internal/state/chunks"
	"github.com/hearth-workers/hearth/internal/store/blob"
	"github.com/hearth-workers/hearth/internal/store/fsync"
	"github.com/hearth-workers/hearth/internal/store/metered"
)

func (n *Node) openCatalog(ctx context.Context) (err error) {
	n.Store = cmp.Or(n.Store, n.data.path("store"))
	if n.backend, err = stores.Open(ctx, n.Store, stores.Options{Create: true, Bucket: n.Bucket}); err != nil {
		return err
	}
	n.writes = upkeep.CountWrites(metered.New(n.backend, n.metrics))
	n.store = n.writes
	if err := n.loadKey(); err != nil {
		return err
	}
	if n.blobs, err = blob.Open(n.store, n.data.path("blobs")); err != nil {
		return err
	}
	if n.chunks, err = chunks.Open(n.store, n.data.path("chunks")); err != nil {
		return err
	}
	if err := peer.CheckProtocol(ctx, n.store, n.key); err != nil {
		return err
	}
	if err = migrate.Store(ctx, n.store, n.blobs, n.key, n.log); err == nil {
		n.catalog, err = catalog.Open(ctx, n.store, n.blobs, n.key, n.log)
	}
	if errors.Is(err, catalog.ErrWrongKey) {
		if n.KeyFile != "" {
			_ = os.Remove(n.KeyFile)
		}
		return fmt.Errorf(
			"%w. Set HEARTH_CLUSTER_KEY to the cluster's key; if its first node made one, that is in the file %s in its --data. "+
				"If it is lost, see: hearth store rekey --help", err, keyFile)
	}
	if err != nil {
		return err
	}
	n.background(n.catalog.Run)
	return n.bootstrap(ctx)
}

// LoadKey returns the cluster key that is given, or else the one in a node's --data, which it makes if
// there is none. madeAt is then the path of its file.
func LoadKey(given, data string) (key clusterkey.Key, madeAt string, err error) {
	if given == "" {
		var made bool
		if err := fsync.MkdirAll(data); err != nil {
			return key, "", fmt.Errorf("--data: %w", err)
		}
		given, made, err = dataDir(data).remembered(keyFile, func() string { return catalog.NewID() + catalog.NewID() })
		if err != nil {
			return key, "", err
		}
		if made {
			madeAt = dataDir(data).path(keyFile)
		}
	}
	key, err = clusterkey.Parse(given)
	return key, madeAt, err
}

func (n *Node) loadKey() (err error) {
	if n.key, n.KeyFile, err = LoadKey(n.ClusterKey, n.Data); err != nil || n.NextClusterKey == "" {
		return err
	}
	next, err := clusterkey.Parse(n.NextClusterKey)
	if err != nil {
		return fmt.Errorf("HEARTH_NEXT_CLUSTER_KEY: %w", err)
	}
	n.key = n.key.With(next)
	return nil
}

// bootstrap makes the first account. The operator's token is derived from the
// cluster key unless it is given, so that every node can tell it to `hearth env`.
func (n *Node) bootstrap(ctx context.Context) error {
	token := cmp.Or(strings.TrimSpace(n.APIToken), n.key.APIToken())
	if err := n.catalog.Update(ctx, func(tx *catalog.Tx) error {
		return tx.Bootstrap(token, n.APIToken != "")
	}); err != nil {
		return err
	}
	snapshot := n.catalog.Snapshot()
	scheme := "http://"
	if n.APITLS {
		scheme = "https://"
	}
	n.Access = Access{BaseURL: scheme + dialable(n.APIListen) + apitypes.Prefix, Account: snapshot.FirstAccount()}
	if snapshot.Authenticate(token) != nil {
		n.Access.Token = token
	} else if earlier, err := ReadAccess(n.Data); err == nil && snapshot.Authenticate(earlier.Token) != nil {
		n.Access.Token = earlier.Token
	}
	return n.data.writeAccess(n.Access)
}

// useCurrentKey follows a rotation: on the peer port, and in what `hearth env` prints.
func (n *Node) useCurrentKey(snapshot *catalog.Snapshot) error {
	n.gossip.UseCurrentKey()
	if snapshot.Authenticate(n.key.APIToken()) == nil {
		return nil
	}
	access := n.Access
	access.Token = n.key.APIToken()
	return n.data.writeAccess(access)
}
