package main

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
	"github.com/hearth-workers/hearth/internal/node/bytesize"
	"github.com/hearth-workers/hearth/internal/node/stores"
	"github.com/hearth-workers/hearth/internal/store"
)

// timed sends a GET, which must succeed.
func timed(r *run, n *testbed.Node, url string) time.Duration {
	began := time.Now()
	if reply := n.Get(url); reply.Status != http.StatusOK || reply.Err != nil {
		r.Fatalf("%s: %v", url, reply)
	}
	return time.Since(began)
}

func expectNoKill(r *run, c *testbed.Cluster) {
	if killed := c.Sum("crashes_total."); killed > 0 {
		r.Fatalf("%v instances were killed", killed)
	}
}

// besideAnEndlessQuery times an account's other storage while one core is busy, with a D1 query or with a shell's loop.
func besideAnEndlessQuery(r *run) {
	limit := pick(r, 30*time.Second, 2*time.Second)
	c := newCluster(r, "--query-cpu", limit.String()).Grow(1)
	n := c.Nodes[0]
	c.DeployStores()
	n.Upload("small", 1000)
	operations := [][2]string{
		{"KV write", "stores/put?key=k&value=v"},
		{"KV read of a new key", "stores/get?key=TURN"},
		{"R2 read", "stores/download?key=small"},
		{"a queue's send", "stores/send"},
		{"another database", testbed.Query("DB", "SELECT 1")},
	}
	turn := 0
	measure := func(lasting time.Duration) [][]time.Duration {
		samples := make([][]time.Duration, len(operations))
		for began := time.Now(); time.Since(began) < lasting; turn++ {
			for i, operation := range operations {
				samples[i] = append(samples[i], timed(r, n, strings.Replace(operation[1], "TURN", fmt.Sprint(turn), 1)))
			}
		}
		return samples
	}
	measure(limit / 10)
	loop := testbed.Start(r, exec.Command("sh", "-c", "while :; do :; done"))
	besideLoop := measure(limit / 2)
	loop.Kill()
	ended := make(chan testbed.Reply)
	go func() { ended <- n.Get(testbed.EndlessQuery) }()
	besideQuery := measure(limit * 9 / 10)
	testbed.Contains(r, <-ended, "exceeded its CPU time limit")
	heading("median", "beside a shell's loop", "beside the query", "ratio")
	for i, operation := range operations {
		row(operation[0], median(besideLoop[i]), median(besideQuery[i]), ratio(median(besideQuery[i]), median(besideLoop[i])))
	}
}

// largeDatabase reads one row of a large database on a far S3 server.
func largeDatabase(r *run) {
	megabytes := pick(r, 500, 20)
	c := newCluster(r)
	far := c.OnFarS3()
	c.Grow(1).DeployStores()
	at := c.Nodes[0]
	at.GrowDatabase(megabytes)
	// After a restart all of it is in a snapshot, as it is for a database that has not just been filled.
	at.Stop()
	at.Start()
	timed(r, at, testbed.OneRow)

	plain := plainDownload(r, c, far, megabytes)
	idle := r.idle(pick(r, 10*time.Minute, time.Second))
	heading(fmt.Sprintf("one row of %d MB", megabytes), "time", "against a plain download", "written to the store")
	read := func(label string, n *testbed.Node) {
		before := c.Sum("store_written_bytes_total")
		took := timed(r, n, testbed.OneRow)
		row(label, took, ratio(took, plain), bytesize.Size(c.Sum("store_written_bytes_total")-before))
	}
	read(fmt.Sprintf("idle for %.0f min", idle.Minutes()), at)
	at.Stop()
	at.Start()
	read("after its node's restart", at)
	other := c.Add("--weight", "0").Start()
	at.Kill()
	read("after its node's death", other)
	row("a plain download, 16 parts at once", plain, ratio(plain, plain), bytesize.Size(0))
}

// plainDownload times the reading of as many bytes from the cluster's store, into a file.
func plainDownload(r *run, c *testbed.Cluster, far *testbed.FarS3, megabytes int) time.Duration {
	testbed.UseEnv(r, far.Env)
	s, err := stores.Open(r.Context(), c.Store, stores.Options{})
	testbed.Must(r, err)
	file, err := os.Create(filepath.Join(r.TempDir(), "download"))
	testbed.Must(r, err)
	defer file.Close()
	const partSize = 4_000_000
	eachPart := func(do func(key string, offset int64) error) {
		var parts errgroup.Group
		parts.SetLimit(16)
		for offset := int64(0); offset < int64(megabytes)*1e6; offset += partSize {
			parts.Go(func() error { return do(fmt.Sprint("temp/", offset), offset) })
		}
		testbed.Must(r, parts.Wait())
	}
	eachPart(func(key string, _ int64) error {
		part := make([]byte, partSize)
		_, _ = rand.Read(part)
		return store.Put(r.Context(), s, key, part)
	})
	began := time.Now()
	eachPart(func(key string, offset int64) error {
		part, _, err := s.Get(r.Context(), key)
		if err == nil {
			_, err = file.WriteAt(part, offset)
		}
		return err
	})
	return time.Since(began)
}

// slowDownloads has many visitors read one R2 object slowly.
func slowDownloads(r *run) {
	visitors := pick(r, 2000, 20)
	c := newCluster(r).Grow(1)
	n := c.Nodes[0]
	c.DeployStores()
	sum := n.Upload("film", pick[int64](r, 8e6, 1e6))
	testbed.Must(r, n.DownloadSlowly("stores/download?key=film", sum, visitors, pick(r, 15*time.Second, 0)))
	expectNoKill(r, c)
	heading("downloads, all whole", "the node's peak memory", "the Worker's")
	row(visitors, peak(r, n), fmt.Sprint(largestProcess(c, "stores")/1e6, " MB"))
}

// warmKVRead times a key's reads from inside a Worker, a hundred to a request.
func warmKVRead(r *run) {
	const reads = 100
	before := clusterOf(r, testbed.BuildCommit(r, *released), 1)
	now := clusterOf(r, testbed.Hearth(r), 3, "--policy", "home")
	before.DeployStores()
	now.DeployStores()
	var requests []func() time.Duration
	for _, c := range []*testbed.Cluster{before, now} {
		timed(r, c.Nodes[0], "stores/put?key=k&value=v")
		visitor := connect(r, home(c, "stores").Listen)
		requests = append(requests, func() time.Duration {
			return visitor.get("stores.localhost", fmt.Sprint("/reads?key=k&count=", reads)) / reads
		})
	}
	var samples [2][]time.Duration
	for round := range pick(r, 600, 20) {
		samples[round%2] = append(samples[round%2], requests[round%2]())
	}
	heading("a warm KV read", "`"+*released+"`, one node", "this tree, three nodes", "ratio")
	row("median", median(samples[earlier]), median(samples[current]), ratio(median(samples[current]), median(samples[earlier])))
}
