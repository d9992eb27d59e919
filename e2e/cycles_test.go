package e2e

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

//go:embed testdata/keeper.js
var keeper string

// keeperAnswer is what testdata/keeper.js says.
type keeperAnswer struct {
	Instance, Version, Echo, Fibonacci string
	Visits, Unfinished                 int
	Intact                             bool
}

// keeperVisitor is the only visitor of one Worker, so it knows what each answer must be.
type keeperVisitor struct {
	t    *testing.T
	node *testbed.Node
	name string

	// deployed is the newest version whose deploy has returned.
	deployed atomic.Int64
	// killsBegun and killsEnded count the kills of its process.
	killsBegun, killsEnded atomic.Int64

	last keeperAnswer
	// killsSeen is killsEnded as the last answer's request was sent.
	killsSeen         int64
	requests, excused int
}

func (v *keeperVisitor) deploy(wasm []byte) {
	version := v.deployed.Load() + 1
	metadata := testbed.Metadata("compatibility_flags", []string{"nodejs_compat"},
		"compatibility_date", "2026-01-01", // At later dates workerd warns that the flag is not needed.
		"bindings", []object{{"type": "plain_text", "name": "VERSION", "text": fmt.Sprint(version)}})
	module := client.File{Name: "fibonacci.wasm", Type: "application/wasm", Data: wasm}
	must(v.t, v.node.API.Deploy(context.Background(), v.name, metadata, testbed.Module(keeper), module))
	v.deployed.Store(version)
}

func (v *keeperVisitor) visit(random *rand.Rand) {
	url := v.name + "/"
	if random.IntN(8) == 0 {
		// Most of this work outlasts the pause, so it would be found unfinished after a thaw.
		url += fmt.Sprint("?later=", random.IntN(1200))
	}
	sent := fmt.Sprint(random.Uint64())
	deployed := v.deployed.Load()
	killsEnded := v.killsEnded.Load()
	reply := v.node.Do(http.MethodPost, url, strings.NewReader(sent))
	v.requests++
	killed := v.killsBegun.Load() > v.killsSeen

	var got keeperAnswer
	if reply.Status != http.StatusOK || json.Unmarshal([]byte(reply.Body), &got) != nil {
		// A request that comes after a kill has found its process dead, and must get a new one.
		if v.killsBegun.Load() == killsEnded {
			v.t.Errorf("%s failed, and was not killed: %s", v.name, reply)
		}
		v.excused++
		return
	}
	version, _ := strconv.ParseInt(got.Version, 10, 64)
	same := got.Instance == v.last.Instance
	switch {
	case !got.Intact || got.Echo != sent || got.Fibonacci != "23416728348467685" || version < deployed:
		v.t.Errorf("%s gave a wrong answer: %+v", v.name, got)
	case same && got.Visits != v.last.Visits+1, !same && got.Visits != 1:
		v.t.Errorf("%s lost count: %+v after %+v", v.name, got, v.last)
	case !same && got.Version == v.last.Version && !killed:
		v.t.Errorf("%s lost its instance for no reason, after %v", v.name, reply)
	case reply.Warmth() == "thawed" && got.Unfinished > 0:
		v.t.Errorf("%s was frozen with waitUntil work", v.name)
	}
	v.last = got
	v.killsSeen = killsEnded
}

// kill returns once the Worker's processes have gone.
func (v *keeperVisitor) kill(c *testbed.Cluster) {
	v.killsBegun.Add(1)
	defer v.killsEnded.Add(1)
	for _, pid := range c.PIDs(v.name)[v.node.Name] {
		if syscall.Kill(pid, syscall.SIGKILL) == nil {
			eventually(v.t, "the process has gone", func() bool { return syscall.Kill(pid, 0) != nil })
		}
	}
}

// The node freezes whatever is idle for a moment, and has room for only half of the Workers to run.
func TestCyclesOfFreezeAndThaw(t *testing.T) {
	c := testbed.NewCluster(t, "--memory", "128MiB", "--cores", "1", "--freeze-after", "100ms")
	n := c.Add()
	asServiceUser(t, c)
	n.Start()
	wasm, err := os.ReadFile(testbed.Root("examples", "wasm", "fibonacci.wasm"))
	must(t, err)
	visitors := make([]*keeperVisitor, 16)
	for i := range visitors {
		visitors[i] = &keeperVisitor{t: t, node: n, name: fmt.Sprint("keeper", i)}
		visitors[i].deploy(wasm)
	}

	ctx, stop := context.WithCancel(t.Context())
	var visiting sync.WaitGroup
	defer visiting.Wait()
	defer stop()
	for i, v := range visitors {
		visiting.Go(func() {
			random := rand.New(rand.NewPCG(uint64(i), 0))
			for ctx.Err() == nil {
				v.visit(random)
				// The pause spreads the requests over every moment of a freeze.
				time.Sleep(time.Duration(random.IntN(700)) * time.Millisecond)
			}
		})
	}
	var deploys, kills int
	goal := pick(200, 10_000)
	for turn := 0; int(c.Sum("thaws_total")) < goal && !t.Failed(); turn++ {
		if turn > goal {
			t.Fatal("there is less than one thaw for each kill or deploy")
		}
		time.Sleep(700 * time.Millisecond)
		if turn%2 == 0 {
			visitors[turn/2%len(visitors)].kill(c)
			kills++
		} else {
			visitors[turn/2*5%len(visitors)].deploy(wasm)
			deploys++
		}
	}
	stop()
	visiting.Wait()

	var requests, excused int
	for _, v := range visitors {
		requests += v.requests
		excused += v.excused
	}
	t.Logf("%v freezes, %v thaws, %d deploys, %d kills; %d requests, of which %d failed under a kill",
		c.Sum("freezes_total"), c.Sum("thaws_total"), deploys, kills, requests, excused)
}
