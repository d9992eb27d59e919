package main

import (
	"fmt"
	"os"
	"regexp"
	"syscall"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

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
	testbed.Hearth(r) // Otherwise the first node's start would include the build.
	code := hono(r)
	counts := []int{10, pick(r, 100_000, 500)}
	var nodes []*testbed.Node
	var starts []time.Duration
	var requests []func() time.Duration
	for _, count := range counts {
		c := newCluster(r)
		c.Populate(code, count)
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
