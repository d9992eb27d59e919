package e2e

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

//go:embed testdata/probe.js
var probe string

var (
	must       = testbed.Must
	contains   = testbed.Contains
	eventually = testbed.Eventually
)

func says(text string) string {
	return fmt.Sprintf(`export default { fetch: () => new Response(%q) }`, text)
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %.300q", err, text)
	}
	return value
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// homeOf returns the node that serves a Worker, and warms it.
func homeOf(c *testbed.Cluster, worker string) *testbed.Node {
	c.T.Helper()
	return c.Named(c.Live().Get(worker).ServedBy())
}

// load sends requests from several visitors until it is stopped.
type load struct {
	sent    atomic.Int64
	stopped atomic.Bool
	running sync.WaitGroup

	mu       sync.Mutex
	failures []string
}

func startTraffic(t *testing.T, visitors int, send func(turn int) testbed.Reply) *load {
	tr := new(load)
	for range visitors {
		tr.running.Go(func() {
			for !tr.stopped.Load() {
				if reply := send(int(tr.sent.Add(1))); reply.Status != http.StatusOK || reply.Err != nil {
					tr.mu.Lock()
					tr.failures = append(tr.failures, reply.String())
					tr.mu.Unlock()
				}
			}
		})
	}
	t.Cleanup(tr.stop)
	return tr
}

func (tr *load) stop() {
	tr.stopped.Store(true)
	tr.running.Wait()
}

// flow waits until more requests have been sent.
func (tr *load) flow(t *testing.T, requests int64) {
	t.Helper()
	goal := tr.sent.Load() + requests
	eventually(t, "traffic flows", func() bool { return tr.sent.Load() >= goal })
}

func (tr *load) expectNoFailure(t *testing.T) {
	t.Helper()
	tr.flow(t, 50)
	tr.expectNoFailureSoFar(t)
}

func (tr *load) expectNoFailureSoFar(t *testing.T) {
	t.Helper()
	tr.stop()
	if len(tr.failures) > 0 {
		t.Fatalf("%d of %d requests failed, the first with %s", len(tr.failures), tr.sent.Load(), tr.failures[0])
	}
	t.Logf("%d requests, none failed", tr.sent.Load())
}

// post is a request that Hearth must never send twice.
func post(n *testbed.Node, url string) testbed.Reply {
	return n.Do(http.MethodPost, url, strings.NewReader("body"))
}

// onEachStore runs a test with three nodes on a directory, and on SeaweedFS.
func onEachStore(t *testing.T, test func(*testing.T, *testbed.Cluster)) {
	t.Run("directory", func(t *testing.T) { test(t, testbed.NewCluster(t).Grow(3)) })
	t.Run("SeaweedFS", func(t *testing.T) { test(t, testbed.NewCluster(t).On(testbed.StartS3(t)).Grow(3)) })
}

// pick returns short, or full under scripts/long.
func pick[T any](short, full T) T {
	if long {
		return full
	}
	return short
}
