package main

import (
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
	"github.com/hearth-workers/hearth/internal/node/bytesize"
)

func newWorld(r *run, flags ...string) *testbed.World {
	c := newCluster(r, append(flags, "--allow-outbound", "127.0.0.0/8")...).Grow(1)
	return testbed.InstallWorld(c)
}

func workerApp(r *run, w *testbed.World) *testbed.App {
	w.Command(testbed.Project(r, testbed.SDK, "test/app")).Run("deploy", "worker.js")
	app := w.WorkerApp()
	app.Expect(app.Start("sequential", 20), 380)
	return app
}

// workload is one run of "sequential" or "parallel" steps.
type workload struct {
	workflow string
	steps    int
}

func (w workload) time(app *testbed.App) (time.Duration, error) {
	began := time.Now()
	if reply := app.Try("result", app.Start(w.workflow, w.steps), nil); reply.Body != strconv.Itoa(w.steps*(w.steps-1)) {
		return 0, fmt.Errorf("%d %s steps returned %v", w.steps, w.workflow, reply)
	}
	return time.Since(began), nil
}

// runRates starts one-step runs from 32 clients, and awaits them. Both rates count from the first start.
func runRates(r *run, app *testbed.App, count int) (starts, finishes float64) {
	runs := make([]string, count)
	began := time.Now()
	all := func(call func(i int) error) float64 {
		var clients errgroup.Group
		clients.SetLimit(32)
		for i := range runs {
			clients.Go(func() error { return call(i) })
		}
		testbed.Must(r, clients.Wait())
		return float64(count) / time.Since(began).Seconds()
	}
	starts = all(func(i int) error {
		reply := app.Try("start", "one", []int{i})
		runs[i] = strings.Trim(reply.Body, `"`)
		if reply.Status != http.StatusOK {
			return fmt.Errorf("a start got %v", reply)
		}
		return nil
	})
	return starts, all(func(i int) error {
		if reply := app.Try("result", runs[i], nil); reply.Body != strconv.Itoa(2*i) {
			return fmt.Errorf("run %d returned %v", i, reply)
		}
		return nil
	})
}

// worlds gives one app on Node each World in turn. The SDK is the one that PostgreSQL's is published for.
func worlds(r *run) {
	w := newWorld(r)
	project := testbed.Project(r, testbed.BetaSDK, "test/app")
	build := w.Workflow(project)
	build.Env = append(build.Env, "WORKFLOW_SOURCEMAP=false")
	build.Run("build")

	// The beta keeps megabytes for each run, so each workload gets a new process. The other two Worlds do not encrypt.
	onNode := func(world string) func() *testbed.App {
		return func() *testbed.App {
			env := []string{"WORKFLOW_TARGET_WORLD=" + world, "WORKFLOW_HEARTH_ENCRYPT=0"}
			// The peers would resume what an earlier process left, so they also get a new store.
			switch world {
			case "@workflow/world-postgres":
				env = append(env, "WORKFLOW_POSTGRES_URL="+testbed.StartPostgres(r, false))
				setup := w.Node(project, "node_modules/@workflow/world-postgres/bin/setup.js")
				setup.Env = append(setup.Env, env...)
				setup.Run()
			case "@workflow/world-local":
				env = append(env, "WORKFLOW_LOCAL_DATA_DIR="+r.TempDir())
			}
			return w.NodeApp(project, "server.js", env...)
		}
	}

	runs := pick(r, 300, 10)
	inTurn := pick(r, 2000, 10)
	atOnce := pick(r, 1000, 10)
	heading("World", "SDK", "starts a second", "finished runs a second", fmt.Sprint(inTurn, " sequential steps"),
		fmt.Sprint(atOnce, " parallel steps"))
	var peer []float64
	measure := func(name, sdk string, start func() *testbed.App) {
		cells := []any{"`" + name + "`", sdk}
		add := func(format string, figure, speed float64) {
			column := len(cells) - 2
			if len(peer) == column {
				peer = append(peer, speed)
			}
			cells = append(cells, fmt.Sprintf(format+" (%s)", figure, ratio(speed, peer[column])))
		}
		end := func(app *testbed.App) {
			if app.Process != nil {
				app.Kill()
			}
		}
		app := start()
		runRates(r, app, runs/6)
		starts, finishes := runRates(r, app, runs)
		add("%.1f", starts, starts)
		add("%.1f", finishes, finishes)
		end(app)
		for _, test := range []workload{{"sequential", inTurn}, {"parallel", atOnce}} {
			app = start()
			took, err := test.time(app)
			if err != nil && name == "@workflow/world-local" && strings.Contains(err.Error()+app.Output(), "EMFILE") {
				cells = append(cells, "fails: too many open files")
			} else {
				testbed.Must(r, err)
				add("%.1f s", took.Seconds(), 1/took.Seconds())
			}
			end(app)
		}
		row(cells...)
	}
	for _, name := range []string{"@workflow/world-postgres", "@hearth-workers/world", "@workflow/world-local"} {
		measure(name, "beta, on Node", onNode(name))
	}
	worker := workerApp(r, w)
	measure("@hearth-workers/world", "5.1, as a Worker", func() *testbed.App { return worker })
}

// watchMemory returns a function that gives the most private memory of the node, and of one instance of each Worker.
func watchMemory(r *run, c *testbed.Cluster) func() string {
	var mu sync.Mutex
	var done atomic.Bool
	peaks := map[int]int64{}
	names := map[int]string{c.Nodes[0].Cmd.Process.Pid: "the node"}
	go func() {
		for ; !done.Load(); time.Sleep(100 * time.Millisecond) {
			nodes, _ := c.Nodes[0].API.Nodes(r.Context())
			mu.Lock()
			for _, n := range nodes {
				for _, w := range n.Workers {
					for _, pid := range w.PIDs {
						names[pid], _, _ = strings.Cut(w.Worker.Name(), "-0")
						if w.Worker.IsStorage() {
							names[pid] = "storage"
						}
					}
				}
			}
			for pid := range names {
				peaks[pid] = max(peaks[pid], testbed.PrivateMemory(pid))
			}
			mu.Unlock()
		}
	}()
	return func() string {
		done.Store(true)
		mu.Lock()
		defer mu.Unlock()
		most := map[string]int64{}
		for pid, name := range names {
			most[name] = max(most[name], peaks[pid])
		}
		var parts []string
		for _, name := range []string{"app", "workflow-world", "storage", "the node"} {
			parts = append(parts, fmt.Sprintf("%s %v", name, bytesize.Size(most[name])))
		}
		return strings.Join(parts, ", ")
	}
}

// longRuns shows how the time for a step grows with the run, in a Worker.
func longRuns(r *run) {
	w := newWorld(r, "--instance-memory", "2GiB")
	app := workerApp(r, w)
	heading("steps", "time", "a step", "against the shorter run's step", "peak memory")
	for _, test := range []workload{{"sequential", pick(r, 200, 5)}, {"parallel", pick(r, 10_000, 10)}} {
		var first time.Duration
		for _, count := range []int{test.steps, 10 * test.steps} {
			memory := watchMemory(r, w.Cluster)
			took, err := workload{test.workflow, count}.time(app)
			testbed.Must(r, err)
			step := took / time.Duration(count)
			if first == 0 {
				first = step
			}
			row(fmt.Sprint(count, " ", test.workflow), took, step, ratio(step, first), memory())
		}
	}
}

// stepCommits times a run of sequential steps on a far S3 server, where it counts the commits, and on PostgreSQL.
func stepCommits(r *run) {
	c := newCluster(r, "--allow-outbound", "127.0.0.0/8")
	far := c.OnFarS3()
	w := testbed.InstallWorld(c.Grow(1))
	near := newCluster(r, "--allow-outbound", "127.0.0.0/8")
	onPostgres(near)
	nearWorld := testbed.InstallWorld(near.Grow(1))
	project := testbed.Project(r, testbed.SDK, "test/app")
	w.Workflow(project).Run("build")
	steps := workload{"sequential", pick(r, 2000, 20)}
	heading(fmt.Sprint(steps.steps, " sequential steps"), "on the far S3", "a step", "commits a step", "on PostgreSQL", "against the far S3")
	measure := func(name string, start func(*testbed.World) *testbed.App) {
		app := start(w)
		before := far.Commits.Load()
		took, err := steps.time(app)
		testbed.Must(r, err)
		each := float64(far.Commits.Load()-before) / float64(steps.steps)
		if each < 1 {
			r.Fatalf("%.2f commits a step were counted, but each step's result must be stored", each)
		}
		tookNear, err := steps.time(start(nearWorld))
		testbed.Must(r, err)
		row(name, took, took/time.Duration(steps.steps), fmt.Sprintf("%.2f", each), tookNear, ratio(tookNear, took))
	}
	measure("as a Worker", func(w *testbed.World) *testbed.App { return workerApp(r, w) })
	measure("on Node", func(w *testbed.World) *testbed.App { return w.NodeApp(project, "server.js") })
}

// largeStream has a step write a stream, and then reads it more slowly than it could come.
func largeStream(r *run) {
	w := newWorld(r)
	app := workerApp(r, w)
	megabytes := pick(r, 4096, 8)
	memory := watchMemory(r, w.Cluster)
	began := time.Now()
	id := app.Start("stream", megabytes)
	app.Expect(id, "null")
	wrote := time.Since(began)
	resp, err := http.DefaultClient.Do(app.Request(http.MethodGet, "/bytes/"+id, nil))
	testbed.Must(r, err)
	defer resp.Body.Close()
	chunk := make([]byte, 256<<10)
	for i := range uint32(4 * megabytes) {
		_, err := io.ReadFull(resp.Body, chunk)
		testbed.Must(r, err)
		for j := range uint32(len(chunk) / 4) {
			if binary.LittleEndian.Uint32(chunk[4*j:]) != (i+1)*(j+0x9e3779b9)^i<<7 {
				r.Fatalf("chunk %d is not what was written", i)
			}
		}
		// It stalls for 20 s early on, when there is most to pile up.
		time.Sleep(5 * time.Millisecond)
		if i == 100 {
			time.Sleep(20 * time.Second)
		}
	}
	if rest, err := io.ReadAll(resp.Body); len(rest) > 0 || err != nil {
		r.Fatalf("after the stream came %d bytes and %v", len(rest), err)
	}
	heading("stream", "written in", "read in", "peak memory")
	row(bytesize.Size(megabytes<<20), wrote, time.Since(began)-wrote, memory())
}
