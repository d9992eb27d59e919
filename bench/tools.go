package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/demo"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// hono is the Hono example, bundled.
func hono(r *run) string {
	_, _, files, err := demo.Build(testbed.Root("examples", "hono", "wrangler.json"))
	testbed.Must(r, err)
	return string(files[0].Data)
}

// newCluster has the defaults of `hearth serve`, not those of the tests.
func newCluster(r *run, flags ...string) *testbed.Cluster {
	c := testbed.NewCluster(r, flags...)
	c.Env = append(c.Env, "HEARTH_SPARES=4", "HEARTH_DEBUG_HEADERS=false")
	return c
}

func deploy(r *run, n *testbed.Node, name, code string) {
	testbed.Must(r, n.API.Deploy(context.Background(), name, testbed.Metadata(), testbed.Module(code)))
}

// plainConfig compiles a workerd config, so that workerd need not parse one as it starts.
// worker and socket are further fields of the Worker and of its socket's options.
func plainConfig(r *run, code, worker, socket, services string) []byte {
	return compileConfig(r, code, `
			services = [(name = "main", worker = (modules = [(name = "index.js", esModule = embed "index.js")], compatibilityDate = "`+
		testbed.Date+`"`+worker+`))`+services+`],
			sockets = [(name = "http", http = (`+socket+`), service = "main")]`)
}

func compileConfig(r *run, code, fields string) []byte {
	dir := testbed.WriteFiles(r, r.TempDir(), "index.js", code, "config.capnp",
		`using W = import "/workerd/workerd.capnp"; const config :W.Config = (`+fields+`);`)
	compile := exec.Command(testbed.Workerd(r), "compile", "--config-only", "config.capnp")
	compile.Dir = dir
	compile.Stderr = os.Stderr
	config, err := compile.Output()
	testbed.Must(r, err)
	return config
}

// plainWorkerd starts workerd on a socket that already listens, and does not wait for it.
func plainWorkerd(r *run, config []byte, network, address string, flags ...string) *testbed.Process {
	listener, err := net.Listen(network, address)
	testbed.Must(r, err)
	r.Cleanup(func() { _ = listener.Close() })
	socket, err := listener.(interface{ File() (*os.File, error) }).File()
	testbed.Must(r, err)
	defer socket.Close()
	cmd := exec.Command(testbed.Workerd(r),
		append([]string{"serve", "--binary", "-", "--socket-fd", "http=3"}, flags...)...)
	cmd.Stdin = bytes.NewReader(config)
	cmd.ExtraFiles = []*os.File{socket}
	return testbed.Start(r, cmd)
}

var (
	wrkRate     = regexp.MustCompile(`Requests/sec: +([0-9.]+)`)
	wrkFailures = regexp.MustCompile(`Non-2xx|Socket errors`)
)

// target is something to load.
type target struct{ label, url, host string }

// race loads the targets in turn with `wrk -t1 -c32`, several times over, and
// returns each one's median requests a second.
func race(r *run, targets ...target) []float64 { return raceWith(r, 32, targets...) }

func raceWith(r *run, clients int, targets ...target) []float64 {
	return raceAfter(r, clients, func() []string { return nil }, targets...)
}

// raceAfter calls prepare before each round, for more of wrk's arguments.
func raceAfter(r *run, clients int, prepare func() []string, targets ...target) []float64 {
	rounds := make([][]float64, len(targets))
	for round := range pick(r, 16, 1) {
		more := prepare()
		for i, t := range targets {
			out, err := exec.Command("wrk",
				slices.Concat(more,
					[]string{"-t1", fmt.Sprint("-c", clients), "-d1s", "-H", "Host: " + t.host, t.url})...).CombinedOutput()
			if err != nil || wrkFailures.Match(out) {
				r.Fatalf("wrk on %s: %v\n%s", t.label, err, out)
			}
			// The first round warms the compiler.
			rate, _ := strconv.ParseFloat(string(wrkRate.FindSubmatch(out)[1]), 64)
			if round > 0 || r.short {
				rounds[i] = append(rounds[i], rate)
			}
		}
	}
	rates := make([]float64, len(targets))
	for i := range rates {
		rates[i] = median(rounds[i])
	}
	return rates
}

// caller times requests on one connection, with little of its own in the way.
type caller struct {
	r    *run
	conn net.Conn
	in   *bufio.Reader
}

func connect(r *run, address string) caller {
	conn, err := net.Dial("tcp", address)
	testbed.Must(r, err)
	r.Cleanup(func() { _ = conn.Close() })
	return caller{r, conn, bufio.NewReader(conn)}
}

func (c caller) get(host, path string) time.Duration {
	// A socket that the benchmark opened takes connections even when its server has died.
	testbed.Must(c.r, c.conn.SetDeadline(time.Now().Add(time.Minute)))
	began := time.Now()
	fmt.Fprintf(c.conn, "GET %s HTTP/1.1\r\nHost: %s\r\n\r\n", path, host)
	resp, err := http.ReadResponse(c.in, nil)
	testbed.Must(c.r, err)
	defer resp.Body.Close()
	if body, err := io.ReadAll(resp.Body); err != nil || resp.StatusCode != http.StatusOK {
		c.r.Fatalf("%s%s: %s %s %v", host, path, resp.Status, body, err)
	}
	return time.Since(began)
}

// latencies takes turns between the requests, a hundred at a time, and returns each one's median.
func latencies(r *run, requests ...func() time.Duration) []time.Duration {
	return latenciesOf(pick(r, 120, 4), requests...)
}

// latenciesOf is latencies for so many rounds, of which the first quarter does not count.
func latenciesOf(rounds int, requests ...func() time.Duration) []time.Duration {
	samples := make([][]time.Duration, len(requests))
	for round := range rounds {
		for i, request := range requests {
			for range 100 {
				took := request()
				if round >= rounds/4 {
					samples[i] = append(samples[i], took)
				}
			}
		}
	}
	medians := make([]time.Duration, len(requests))
	for i := range medians {
		medians[i] = median(samples[i])
	}
	return medians
}

// home returns the node that has a Worker's instance.
func home(c *testbed.Cluster, worker string) *testbed.Node {
	c.Live().Get(worker)
	for name := range c.PIDs(worker) {
		return c.Named(name)
	}
	c.T.Fatalf("%s has no instance", worker)
	return nil
}
