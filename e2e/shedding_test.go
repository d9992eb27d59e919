package e2e

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// HEARTH_TEST_UPLOADS=1000 is the long form.
func TestRefusedUploadsArriveWholeAndRunOnce(t *testing.T) {
	uploads, err := strconv.Atoi(os.Getenv("HEARTH_TEST_UPLOADS"))
	if err != nil {
		uploads = 60
	}
	c := testbed.NewCluster(t, "--cores", "1", "--debug-refuse").Grow(1, "--weight", "0").Grow(1)
	entry := c.Nodes[0]
	c.Deploy("probe", probe)

	rng := rand.New(rand.NewPCG(1, 1))
	sizes := []int64{1, 65_535, 65_536, 65_537, 100e6}
	for len(sizes) < uploads/2 {
		sizes = append(sizes, int64(math.Pow(100e6, rng.Float64())))
	}
	var group errgroup.Group
	group.SetLimit(4)
	var total int64
	for i := range 2 * len(sizes) {
		total += sizes[i/2]
		group.Go(func() error {
			digest := sha256.New()
			body := io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{byte(i), byte(i >> 8)}), sizes[i/2]), digest)
			req := entry.Request("POST", fmt.Sprint("probe/digest?id=", i), body)
			if i%2 == 0 { // The others are chunked.
				req.ContentLength = sizes[i/2]
			}
			if reply := testbed.Send(testbed.Visitor, req); reply.Body != fmt.Sprintf("%x", digest.Sum(nil)) || reply.ServedBy() != entry.Name {
				return fmt.Errorf("upload %d of %d bytes: %v", i, sizes[i/2], reply)
			}
			return nil
		})
	}
	must(t, group.Wait())
	eventually(t, "the home has counted every refusal", func() bool { return int(c.Sum("refused_body_bytes_count")) == 2*len(sizes) })
	contains(t, c.Nodes[1].Metrics(), fmt.Sprintf("hearth_refused_body_bytes_bucket{le=\"65536\"} %d\n", 2*len(sizes)))
	runs := decode[map[string]int](t, entry.Get("probe/runs").Body)
	for i := range 2 * len(sizes) {
		equal(t, fmt.Sprint("runs of upload ", i), runs[strconv.Itoa(i)], 1)
	}
	t.Logf("%d uploads, %d MB; the home received %.1f MB", 2*len(sizes), total/1e6, c.Sum("refused_body_bytes_sum")/1e6)
}

func TestAHotWorkerSpreadsAndShrinks(t *testing.T) {
	c := testbed.NewCluster(t, "--cores", "2").Grow(3)
	c.Deploy("probe", probe)
	home := homeOf(c, "probe")
	// Enough for a standing queue, and far from the second of delay that gets a 503.
	load := startTraffic(t, 10, func(turn int) testbed.Reply { return post(c.Nodes[turn%3], "probe/burn?rounds=6") })
	eventually(t, "it has the home's cores and another node", func() bool {
		pids := c.PIDs("probe")
		if len(pids) > 1 && len(pids[home.Name]) < 2 {
			t.Fatalf("it left its home with a core free: %v", pids)
		}
		return len(pids) > 1
	})
	load.expectNoFailure(t)
	equal(t, "starts that a request waited for", c.Sum("starts_total.request"), 0)

	turn := 0
	for _, most := range pick([]int{c.Instances("probe") - 1}, []int{3, 1}) {
		eventually(t, "it shrinks back", func() bool {
			turn++
			c.Nodes[turn%3].Expect("probe/later?ms=0", "ok")
			return turn%20 == 0 && c.Instances("probe") <= most
		})
	}
	if long {
		equal(t, "instances at the home", len(c.PIDs("probe")[home.Name]), 1)
	}
}

func TestUnderHomeARefusedEntryKeepsItsOwnInstance(t *testing.T) {
	c := testbed.NewCluster(t, "--policy", "home").Grow(1, "--weight", "0").Grow(1, "--debug-refuse")
	c.Deploy("app", says("hi"))
	for range 3 {
		equal(t, "served by", c.Nodes[0].Expect("app", "hi").ServedBy(), "n1")
	}
	equal(t, "refusals", c.Sum("refusals_total."), 1)
}

func TestAFullClusterRefusesTheWorkerThatFillsIt(t *testing.T) {
	c := testbed.NewCluster(t, "--cores", "1").Grow(2)
	c.Deploy("heavy", probe)
	c.Deploy("light", says("hi"))
	light := startTraffic(t, 1, func(turn int) testbed.Reply { return post(c.Nodes[turn%2], "light") })
	var refused atomic.Int32
	var once sync.Once
	var flood sync.WaitGroup
	for i := range 200 {
		flood.Go(func() {
			for turn := 0; turn < 20 && refused.Load() < 10 && !t.Failed(); turn++ {
				if reply := post(c.Nodes[i%2], "heavy/burn?rounds=30"); reply.Status == 503 && reply.Header.Get("Retry-After") != "" {
					refused.Add(1)
				} else if reply.Body != "ok" {
					once.Do(func() { t.Errorf("got %v", reply) })
				}
			}
		})
	}
	flood.Wait()
	light.expectNoFailure(t)
	if refused.Load() == 0 {
		t.Fatal("no request was refused")
	}
	eventually(t, "it serves again", func() bool { return c.Nodes[0].Get("heavy").Body == "ok" })
}
