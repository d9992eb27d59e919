package dispatch

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/homes"
	"github.com/hearth-workers/hearth/internal/httpx/fault"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
	"github.com/hearth-workers/hearth/internal/runtime/pool/pooltest"
	"github.com/hearth-workers/hearth/internal/tails"
)

// cluster is two nodes and one Worker, which echoes a request's body.
type cluster struct {
	t           *testing.T
	network     peer.MemoryNetwork
	catalog     *catalogtest.Catalog
	ref         catalog.Ref
	home, other *Dispatcher
	launchers   []*pooltest.Launcher
	// runs counts the requests that reached the Worker. The first few of them, as crashes says, kill its process.
	runs, crashes atomic.Int32
	// lacksCode is a node that cannot start the Worker.
	lacksCode atomic.Pointer[Dispatcher]
}

func withCluster(t *testing.T, test func(*testing.T, *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{t: t, catalog: catalogtest.New(t)}
		t.Cleanup(c.network.Close)
		c.ref = c.catalog.Deploy("app")
		c.home = c.addNode("a")
		c.other = c.addNode("b")
		if !c.home.config.Homes.Now().Workers.Home(string(c.ref.Worker), homes.Serving).Self {
			c.home, c.other = c.other, c.home
		}
		test(t, c)
	})
}

func (c *cluster) addNode(name string) *Dispatcher {
	config := Config{
		Policy:  policy.Adaptive,
		Pool:    pooltest.New(c.t, c.catalog.Catalog, 4),
		Catalog: c.catalog.Catalog,
		Cluster: c.network.Add(peer.Info{Name: name, Weight: 1}),
		Log:     slog.New(slog.DiscardHandler),
		Metrics: prometheus.NewRegistry(),
	}
	config.Homes = homes.New(config.Cluster, config.Catalog, config.Metrics)
	config.Tails = tails.New(tails.Config{
		Catalog: config.Catalog, Cluster: config.Cluster, Homes: config.Homes, Log: config.Log, Metrics: config.Metrics,
	})
	d := New(config)
	failStart := func(catalog.Ref) error {
		if c.lacksCode.Load() == d {
			return errors.New("the store is down")
		}
		return nil
	}
	launcher := &pooltest.Launcher{Handler: c.serve, Fail: failStart}
	c.launchers = append(c.launchers, launcher)
	config.Pool.Start(launcher, pooltest.NoCallees)
	return d
}

func (c *cluster) serve(p *pooltest.Process, w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	if c.runs.Add(1) <= c.crashes.Load() {
		p.Kill()
		panic(http.ErrAbortHandler)
	}
	_, _ = w.Write(body)
}

// try sends a request in at the node that is not the Worker's home.
func (c *cluster) try(method, body string) (Result, error) {
	request := &relay.Request{Method: method, Target: "/", Host: "app"}
	if body != "" {
		request.Body = relay.NewBody(strings.NewReader(body), int64(len(body)))
	}
	call := &Call{Ref: c.ref, Catalog: c.catalog.Snapshot().Number, Request: request, Scheme: "http"}
	return c.other.Do(c.t.Context(), call)
}

// expect checks that a request runs on a node, with its body whole.
func (c *cluster) expect(method, body string, on *Dispatcher) Result {
	c.t.Helper()
	result, err := c.try(method, body)
	if err != nil {
		c.t.Fatal(err)
	}
	defer result.Close()
	echo, _ := io.ReadAll(result)
	want := on.config.Cluster.View().Self.Name
	if result.Node != want || string(echo) != body {
		c.t.Errorf("%s echoed %d bytes, want %d from %s", result.Node, len(echo), len(body), want)
	}
	return result
}

func TestARequestRunsAtItsWorkersHome(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		first := c.expect(http.MethodPost, "hello", c.home)
		second := c.expect(http.MethodGet, "", c.home)
		if first.Warmth != core.Cold || first.Wait != pooltest.StartTime || second.Warmth != core.Warm {
			t.Errorf("got %+v, then %+v", first.Start, second.Start)
		}
		if c.other.config.Pool.Has(c.ref) {
			t.Error("the entry node started the Worker too")
		}
	})
}

func TestARequestThatItsHomeDoesNotTakeRunsOnceElsewhere(t *testing.T) {
	for name, obstacle := range map[string]func(*cluster){
		"full":     func(c *cluster) { c.home.config.RefuseAll = true },
		"stopping": func(c *cluster) { c.home.StopAccepting() },
		"dead":     func(c *cluster) { c.network.Kill(c.home.config.Cluster) },
	} {
		for _, size := range []int{5, 4 * relay.Kept} {
			t.Run(fmt.Sprint(name, " ", size), func(t *testing.T) {
				withCluster(t, func(t *testing.T, c *cluster) {
					obstacle(c)
					c.expect(http.MethodPost, strings.Repeat("x", size), c.other)
					if c.runs.Load() != 1 {
						t.Errorf("it ran %d times", c.runs.Load())
					}
				})
			})
		}
	}
}

func TestAHomeThatCannotReadTheCodeSendsItsOwnVisitorsElsewhere(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		c.lacksCode.Store(c.home)
		request := &relay.Request{Method: http.MethodGet, Target: "/", Host: "app"}
		result, err := c.home.Do(t.Context(), &Call{Ref: c.ref, Request: request, Scheme: "http"})
		if err != nil {
			t.Fatal(err)
		}
		defer result.Close()
		if result.Node != c.other.config.Cluster.View().Self.Name {
			t.Errorf("it ran on %s", result.Node)
		}
	})
}

func TestAfterACrashOnlyAnIdempotentRequestRunsAgain(t *testing.T) {
	withCluster(t, func(_ *testing.T, c *cluster) {
		c.crashes.Store(1)
		c.expect(http.MethodGet, "", c.home)
	})
	withCluster(t, func(t *testing.T, c *cluster) {
		c.crashes.Store(1)
		result, err := c.try(http.MethodPost, "pay")
		if err != nil {
			t.Fatal(err)
		}
		defer result.Close()
		if result.Status != fault.Lost.Status || c.runs.Load() != 1 {
			t.Errorf("got %d after %d runs", result.Status, c.runs.Load())
		}
	})
}

func TestADrainingNodeWarmsItsWorkersOnTheirNextHome(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		c.expect(http.MethodGet, "", c.home)
		c.home.SetWeight(t.Context(), 0)
		result := c.expect(http.MethodGet, "", c.other)
		if result.Wait != 0 {
			t.Errorf("the request waited %v for a start", result.Wait)
		}
	})
}

func TestADeployIsStartedOnlyWhereItsWorkerIsWarm(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		c.expect(http.MethodGet, "", c.home)
		next := c.catalog.Upload("app")
		c.other.Prestart(t.Context(), next.Worker, []catalog.Traffic{{Manifest: next.Manifest, Percent: 100}})
		if !c.home.config.Pool.Has(next) || c.other.config.Pool.Has(next) {
			t.Error("the new version is not on the home alone")
		}
	})
}

func TestACallToAWorkerThatIsNotDeployed(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		_, err := c.other.Call(t.Context(), &Call{Request: &relay.Request{}, Ref: catalog.Ref{Worker: c.catalog.KeyOf("missing")}})
		failure, ok := errors.AsType[*fault.Fault](err)
		if !ok || !strings.HasPrefix(failure.Message, "Worker not found") {
			t.Errorf("got %v", err)
		}
	})
}

// callObject returns the node whose host got the call.
func (c *cluster) callObject(id string) string {
	c.t.Helper()
	context := invocation.Stored(c.ref.Worker, invocation.Entry{Event: invocation.EventHosted, Object: &invocation.Object{ID: id}})
	request := &relay.Request{Method: http.MethodGet, Target: "/", Host: "app"}
	result, err := c.other.Call(c.t.Context(), &Call{Ref: c.ref, Context: &context, Request: request, Scheme: "http"})
	if err != nil {
		c.t.Fatal(err)
	}
	result.Close()
	return result.Node
}

func TestCallsGoToTheHomesHostAndThenToTheMemberOfEachObject(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		home := c.home.config.Cluster.View().Self.Name
		places := func() map[string]int {
			counts := map[string]int{}
			for id := range 100 {
				node := c.callObject(strconv.Itoa(id))
				if id > 0 && c.callObject(strconv.Itoa(id)) != node {
					t.Fatalf("the calls for object %d went to two nodes", id)
				}
				counts[node]++
			}
			return counts
		}
		if counts := places(); counts[home] != 100 || c.home.config.Pool.Has(c.ref) {
			t.Errorf("a lone host's calls went to %v, or an instance started", counts)
		}
		for _, launcher := range c.launchers {
			launcher.Members = []string{"a", "b"}
		}
		if counts := places(); counts[home] < 30 || counts[home] > 70 {
			t.Errorf("two members' calls went to %v", counts)
		}
	})
}

func TestAGroupGrowsOnlyWhenAllItsMembersAreBusy(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		third := c.addNode("c")
		d := c.other
		host := catalog.Ref{Worker: c.ref.Worker, Manifest: c.ref.Manifest, Host: true}
		d.noteMembers(host.Worker, Result{Start: Start{Members: []string{"a", "b"}}}, admission.Ask)
		node := d.config.Cluster.View().Find
		for i, order := range [][]*peer.Peer{{node("a"), node("b"), node("c")}, {node("b"), node("a"), node("c")}} {
			d.growIfAllAreBusy(host, order)
			time.Sleep(time.Second)
			if grown := third.config.Pool.Has(host); grown != (i == 1) {
				t.Errorf("with %d of 2 members busy, the group has grown: %t", i+1, grown)
			}
		}
	})
}
