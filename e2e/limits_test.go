package e2e

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

func TestLimitsEndOnlyTheWorkerThatBreaksThem(t *testing.T) {
	c := testbed.NewCluster(t, "--request-cpu", "2s").Grow(1, "--weight", "0").Grow(1)
	c.Deploy("bystander", probe)
	instance := c.Nodes[0].Get("bystander/instance").Body
	load := startTraffic(t, 2, func(turn int) testbed.Reply { return post(c.Nodes[turn%2], "bystander") })
	cases := map[string]string{"loop": "CPU", "yielding-loop": "CPU", "hog": "memory", "heap": "memory"}
	for name := range cases {
		if name == "loop" {
			c.Deploy(name, probe)
		} else {
			c.Deploy(name, probe, "limits", map[string]int{"cpu_ms": map[bool]int{true: 300, false: 60_000}[name == "yielding-loop"]})
		}
	}
	t.Run("together", func(t *testing.T) {
		for name, resource := range cases {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				contains(t, c.Nodes[0].Get(name+"/"+name), "503", "error code: 1102", resource)
				c.Nodes[1].Expect(name, "ok")
			})
		}
	})
	load.expectNoFailure(t)
	equal(t, "instances that were ended", c.Sum("crashes_total."), 4)
	eventually(t, "the bystander's first instance answers", func() bool { return c.Nodes[0].Get("bystander/instance").Body == instance })
}

func TestCPUIsLimitedForEachRequestNotForAll(t *testing.T) {
	c := testbed.NewCluster(t, "--cores", "1").Grow(1)
	n := c.Nodes[0]
	c.Deploy("probe", probe, "limits", map[string]int{"cpu_ms": 100})
	socket := openSocket(t, n, "probe", "/socket")
	load := startTraffic(t, 16, func(int) testbed.Reply { return post(n, "probe/burn?rounds=4") })
	load.flow(t, 300)
	load.expectNoFailure(t)
	_, err := exchange(socket, "still here")
	must(t, err)
	contains(t, n.Get("probe/loop"), "error code: 1102")
}

func TestAWorkerThatKeepsCrashingBacksOff(t *testing.T) {
	c := testbed.NewCluster(t).Grow(1)
	n := c.Nodes[0]
	c.Deploy("probe", probe, "limits", map[string]int{"cpu_ms": 10})
	var reply testbed.Reply
	eventually(t, "it backs off", func() bool {
		reply = n.Get("probe/loop")
		return !strings.Contains(reply.Body, "1102")
	})
	contains(t, reply, "503", "keeps crashing")
	equal(t, "Retry-After is set", reply.Header.Get("Retry-After") != "", true)
	eventually(t, "it gets another chance", func() bool { return n.Get("probe").Body == "ok" })
	contains(t, n.Get("probe/loop"), "1102")
	c.Deploy("probe", says("fixed"))
	n.Expect("probe", "fixed")
}

// heldWorker asks its gate before it acts, so that a test decides when each try of a request goes on.
const heldWorker = `export default { async fetch(request, env) {
	const { pathname } = new URL(request.url);
	await fetch(env.GATE + pathname, { method: "POST" });
	if (pathname.endsWith("loop")) for (;;);
	return new Response("ok");
} }`

// heldTries is the gate of heldWorker.
type heldTries struct {
	t       *testing.T
	node    *testbed.Node
	arrived chan chan struct{}
}

func holdTries(t *testing.T) *heldTries {
	c := testbed.NewCluster(t, "--allow-outbound", "127.0.0.0/8", "--cores", "1").Grow(1)
	h := &heldTries{t: t, node: c.Nodes[0], arrived: make(chan chan struct{})}
	gate := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.URL.Path, "/held") {
			return
		}
		released := make(chan struct{})
		select {
		case h.arrived <- released:
		case <-t.Context().Done():
		}
		select {
		case <-released:
		case <-t.Context().Done():
		}
	}))
	t.Cleanup(gate.Close)
	c.Deploy("app", heldWorker, "limits", object{"cpu_ms": 100},
		"bindings", bindings(object{"type": "plain_text", "name": "GATE", "text": gate.URL}))
	h.node.Expect("app", "ok")
	return h
}

// begin sends a request, and returns once its first try is held.
func (h *heldTries) begin(method, path string) (reply <-chan testbed.Reply, release func()) {
	replies := make(chan testbed.Reply, 1)
	go func() { replies <- h.node.Do(method, "app/"+path, nil) }()
	return replies, h.next(replies)
}

// next waits until a try is held, and fails if the request is answered instead.
func (h *heldTries) next(reply <-chan testbed.Reply) (release func()) {
	h.t.Helper()
	select {
	case released := <-h.arrived:
		return func() { close(released) }
	case early := <-reply:
		h.t.Fatalf("it was not tried: %v", early)
		return nil
	}
}

func TestAnInnocentRequestsSecondTryMeetsNoOtherCulprit(t *testing.T) {
	h := holdTries(t)
	innocent, _ := h.begin(http.MethodGet, "held")
	contains(t, post(h.node, "app/loop"), "1102")
	release := h.next(innocent)
	contains(t, post(h.node, "app/loop"), "1102")
	release()
	equal(t, "its answer", (<-innocent).Body, "ok")
}

func TestACulpritsSecondTryEndsNoOtherRequest(t *testing.T) {
	h := holdTries(t)
	// With this one beside it, the culprit is only a suspect.
	unlucky, _ := h.begin(http.MethodPost, "held")
	culprit, release := h.begin(http.MethodGet, "held-loop")
	release()
	contains(t, <-unlucky, "1102")

	releaseCulprit := h.next(culprit)
	bystander, releaseBystander := h.begin(http.MethodPost, "held")
	releaseCulprit()
	contains(t, <-culprit, "1102")
	releaseBystander()
	equal(t, "the bystander's answer", (<-bystander).Body, "ok")
}

func TestVisitorsWhoLeaveDoNotKeepALoopAlive(t *testing.T) {
	c := homeAndForward(t, "--request-cpu", "1s")
	const spinner = `import { WorkerEntrypoint } from "cloudflare:workers";
		export default class extends WorkerEntrypoint { fetch() { for (;;); } spin() { for (;;); } }`
	c.Deploy("by-fetch", spinner)
	c.Deploy("callee", spinner)
	c.Deploy("by-rpc", `export default { fetch: (request, env) => env.CALLEE.spin() }`,
		"bindings", bindings(serviceBinding("CALLEE", "callee")))
	// Visitors overlap, so that one leaves more often than the loop reaches its limit.
	hasty := &http.Client{Timeout: 300 * time.Millisecond}
	arrivals := time.NewTicker(100 * time.Millisecond)
	defer arrivals.Stop()
	for i, worker := range []string{"by-fetch", "by-rpc"} {
		turn := 0
		eventually(t, "the loop behind "+worker+" is killed", func() bool {
			turn++
			<-arrivals.C
			go testbed.Send(hasty, c.Nodes[turn%2].Request(http.MethodPost, worker, nil))
			return c.Sum("crashes_total.") > float64(i)
		})
	}
}

func TestOnlyAReadIsSentAgainOnceItMayHaveRun(t *testing.T) {
	h := holdTries(t)
	var changes []<-chan testbed.Reply
	for _, method := range []string{http.MethodPut, http.MethodDelete, http.MethodOptions} {
		reply, _ := h.begin(method, "held")
		changes = append(changes, reply)
	}
	contains(t, post(h.node, "app/loop"), "1102")
	for _, reply := range changes {
		select {
		case answer := <-reply:
			contains(t, answer, "1102")
		case <-h.arrived:
			t.Fatal("it was run a second time")
		}
	}
}
