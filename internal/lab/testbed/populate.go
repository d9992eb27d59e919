package testbed

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/google/uuid"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
	"github.com/hearth-workers/hearth/internal/store/dir"
)

const populatedToken = "a-token-for-a-populated-store"

// unsynced writes a directory store's files without waiting for the disk.
type unsynced struct {
	store.Store
	root string
}

func (u unsynced) Write(_ context.Context, key string, value []byte, _ store.Condition) (string, error) {
	path := filepath.Join(u.root, key)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", err
	}
	return "", os.WriteFile(path, value, 0o600)
}

// Populate stores what that many deploys would, each with a version and a route
// of its own. It skips only their start-up checks, which would take hours. Call it before any node starts.
func (cluster *Cluster) Populate(code string, count int) {
	t := cluster.T
	root := cluster.Store
	cluster.Env = append(cluster.Env, "HEARTH_API_TOKEN="+populatedToken)
	ctx := context.Background()
	plain, err := dir.Open(root)
	Must(t, err)
	s := unsynced{plain, root}
	blobs, err := blob.Open(s, t.TempDir())
	Must(t, err)
	key, _ := clusterkey.Parse(Key)
	c, err := catalog.Open(ctx, s, blobs, key, slog.Default())
	Must(t, err)
	bundle, err := blobs.Put(ctx, []byte(code))
	Must(t, err)
	add := func(tx *catalog.Tx, name string) (err error) {
		key := catalog.KeyOf(tx.FirstAccount(), name)
		version := catalog.Version{ID: uuid.NewString()}
		version.Manifest, err = c.SaveManifest(ctx, catalog.Manifest{
			Worker: key, Version: version.ID, CompatibilityDate: Date,
			Modules: []catalog.Module{{
				Name:    "index.js",
				Type:    client.ESModule,
				Content: catalog.Content{Blob: bundle, Size: len(code)},
			}},
		})
		Must(t, err)
		_, err = tx.AddVersion(key, version)
		Must(t, err)
		_, err = tx.Deploy(key, catalog.Deployment{Traffic: []catalog.Traffic{{Version: version.ID, Percent: 100}}})
		Must(t, err)
		return tx.SetRoutes(key, []catalog.Claim{{
			Pattern: route.Pattern{Host: name + ".example.com", Path: "/", AnyPath: true},
		}})
	}
	for done := 0; done < count; done += 10 {
		Must(t, c.Update(ctx, func(tx *catalog.Tx) error {
			err := tx.Bootstrap(populatedToken, false)
			for i := done; i < done+10 && err == nil; i++ {
				err = add(tx, fmt.Sprint("w", i))
			}
			return err
		}))
	}
}
