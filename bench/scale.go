package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
	"time"

	"github.com/google/uuid"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/route"
	"github.com/hearth-workers/hearth/internal/cluster/clusterkey"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
	"github.com/hearth-workers/hearth/internal/store/dir"
)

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

// populate stores what that many deploys would, each with a version and a route
// of its own. It skips only their start-up checks, which would take hours.
func populate(r *run, root, code string, count int) {
	ctx := context.Background()
	plain, err := dir.Open(root)
	testbed.Must(r, err)
	s := unsynced{plain, root}
	blobs, err := blob.Open(s, r.TempDir())
	testbed.Must(r, err)
	key, _ := clusterkey.Parse(testbed.Key)
	c, err := catalog.Open(ctx, s, blobs, key, slog.Default())
	testbed.Must(r, err)
	bundle, err := blobs.Put(ctx, []byte(code))
	testbed.Must(r, err)
	add := func(tx *catalog.Tx, name string) (err error) {
		key := catalog.KeyOf(tx.FirstAccount(), name)
		version := catalog.Version{ID: uuid.NewString()}
		version.Manifest, err = c.SaveManifest(ctx, catalog.Manifest{
			Worker: key, Version: version.ID, CompatibilityDate: testbed.Date,
			Modules: []catalog.Module{{
				Name:    "index.js",
				Type:    client.ESModule,
				Content: catalog.Content{Blob: bundle, Size: len(code)},
			}},
		})
		testbed.Must(r, err)
		_, err = tx.AddVersion(key, version)
		testbed.Must(r, err)
		_, err = tx.Deploy(key, catalog.Deployment{Traffic: []catalog.Traffic{{Version: version.ID, Percent: 100}}})
		testbed.Must(r, err)
		return tx.SetRoutes(key, []catalog.Claim{{
			Pattern: route.Pattern{Host: name + ".example.com", Path: "/", AnyPath: true},
		}})
	}
	for done := 0; done < count; done += 10 {
		testbed.Must(r, c.Update(ctx, func(tx *catalog.Tx) error {
			err := tx.Bootstrap("a-token-for-the-benchmark", false)
			for i := done; i < done+10 && err == nil; i++ {
				err = add(tx, fmt.Sprint("w", i))
			}
			return err
		}))
	}
}

var peakMemory = regexp.MustCompile(`VmHWM:\s+(\d+)`)

// peakOf is the most memory that a process has had, or 0 once it has ended.
func peakOf(pid int) int {
	var kilobytes int
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if found := peakMemory.FindSubmatch(status); found != nil {
		_, _ = fmt.Sscan(string(found[1]), &kilobytes)
	}
	return kilobytes * 1024
}

// peak is that of a node's own process.
func peak(r *run, n *testbed.Node) string {
	held := peakOf(n.Cmd.Process.Pid)
	if held == 0 {
		r.Fatalf("%s has ended", n.Name)
	}
	return fmt.Sprint(held/1e6, " MB")
}

func scale(r *run) {
	code := hono(r)
	counts := []int{10, pick(r, 100_000, 500)}
	var nodes []*testbed.Node
	var starts []time.Duration
	var requests []func() time.Duration
	for _, count := range counts {
		c := newCluster(r, "--api-token", "a-token-for-the-benchmark")
		populate(r, c.Store, code, count)
		began := time.Now()
		nodes = append(nodes, c.Grow(1).Nodes[0])
		starts = append(starts, time.Since(began))
		visitor := connect(r, c.Nodes[0].Listen)
		host := fmt.Sprint("w", count/2, ".example.com")
		requests = append(requests, func() time.Duration { return visitor.get(host, "/") })
	}
	syscall.Sync()
	warm := latencies(r, requests...)
	deploys := make([][]time.Duration, 2)
	for turn := range pick(r, 82, 4) {
		began := time.Now()
		deploy(r, nodes[turn%2], fmt.Sprint("new", turn), code)
		deploys[turn%2] = append(deploys[turn%2], time.Since(began))
		time.Sleep(60 * time.Millisecond)
	}
	heading("Workers", "warm request", "against 10", "deploy", "against 10", "node starts in", "node's peak memory")
	for i, n := range nodes {
		row(counts[i], warm[i], ratio(warm[i], warm[0]), median(deploys[i]), ratio(median(deploys[i]), median(deploys[0])),
			starts[i], peak(r, n))
	}
}
