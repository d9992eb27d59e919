package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// alarmHerds has alarms come due at one instant, while another object is called.
func alarmHerds(r *run) {
	size := pick(r, 20_000, 200)
	heading(fmt.Sprint(size, " alarms"), "until the last has run", "ratio", "a call meanwhile, median", "longest", "a host's peak memory")
	var first time.Duration
	for side, program := range programs(r) {
		c := clusterOf(r, program, 2, "--allow-outbound", "127.0.0.0/8")
		c.DeployClocks(true)
		timed(r, c.Nodes[0], "clocks/hello")
		entry := c.Others(home(c, "clocks"))[0]
		// Setting an alarm makes its object, which takes up to 11 ms on a slow disk.
		herd := entry.ArmHerd("", size, 25*time.Second+time.Duration(size)*13*time.Millisecond)
		time.Sleep(time.Until(herd.Due))
		var calls []time.Duration
		var most int
		var done atomic.Bool
		var calling sync.WaitGroup
		calling.Go(func() {
			for i := 0; i == 0 || !done.Load(); i++ {
				calls = append(calls, timed(r, entry, fmt.Sprint("clocks/count?name=other", i)))
				most = max(most, largestProcess(c, "clocks"))
				time.Sleep(200 * time.Millisecond)
			}
		})
		took := herd.Await(size)
		done.Store(true)
		calling.Wait()
		expectNoKill(r, c)
		if side == earlier {
			first = took
		}
		row(sideNames()[side], took, ratio(took, first), median(calls), slices.Max(calls), fmt.Sprint(most/1e6, " MB"))
		r.finish()
	}
}

// largestProcess is the peak memory of the largest process that a Worker has now.
func largestProcess(c *testbed.Cluster, worker string) (largest int) {
	instances := c.PIDs(worker)
	hosts := c.HostPIDs(worker)
	for _, n := range c.Nodes {
		for _, pid := range slices.Concat(instances[n.Name], hosts[n.Name]) {
			largest = max(largest, peakOf(pid))
		}
	}
	return largest
}

// slowConsumer sends a hundred messages for each request, and takes a second for each batch.
const slowConsumer = `export default {
	async fetch(request, { QUEUE }) {
		await QUEUE.sendBatch(Array.from({ length: 100 }, () => ({ body: crypto.randomUUID() })));
		return new Response();
	},
	async queue({ messages }, { BELL }) {
		await scheduler.wait(1000);
		await fetch(BELL, { method: "POST", body: messages.map(({ body }) => body).join(" ") });
	},
}`

// drainedBacklog times a queue from when it gets a consumer until that has had every message.
func drainedBacklog(r *run) {
	size := pick(r, 10_000, 100)
	heading(fmt.Sprint(size, " messages"), "until the last is done", "messages a second", "ratio")
	var rates [2]float64
	for side, program := range programs(r) {
		c := clusterOf(r, program, 1, "--allow-outbound", "127.0.0.0/8")
		n := c.Nodes[0]
		bell, consumed := countMessages(r)
		post := func(path string, body map[string]string) {
			testbed.Must(r, n.API.Call(context.Background(), http.MethodPost, "/accounts/{account}/"+path, body, nil))
		}
		post("queues", map[string]string{"queue_name": "jobs"})
		c.Deploy("consumer", slowConsumer, "bindings", []map[string]string{
			{"type": "queue", "name": "QUEUE", "queue_name": "jobs"},
			{"type": "plain_text", "name": "BELL", "text": bell},
		})
		for range size / 100 {
			timed(r, n, "consumer")
		}
		began := time.Now()
		post("queues/jobs/consumers", map[string]string{"script_name": "consumer", "type": "worker"})
		for count := 0; count < size; count = consumed() {
			testbed.Eventually(r, fmt.Sprint("more than ", count, " messages are done"), func() bool { return consumed() > count })
		}
		took := time.Since(began)
		rates[side] = float64(size) / took.Seconds()
		row(sideNames()[side], took, int(rates[side]), ratio(rates[side], rates[earlier]))
		r.finish()
	}
}

// countMessages starts a server that is posted messages, and counts the different ones.
func countMessages(r *run) (url string, count func() int) {
	var mu sync.Mutex
	seen := map[string]bool{}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		mu.Lock()
		defer mu.Unlock()
		for message := range strings.FieldsSeq(string(body)) {
			seen[message] = true
		}
	}))
	r.Cleanup(server.Close)
	return server.URL, func() int {
		mu.Lock()
		defer mu.Unlock()
		return len(seen)
	}
}
