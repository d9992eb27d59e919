// Command bench measures Hearth against its peers, each pair in one run, and
// prints the tables of docs/benchmarks.md, or writes them there. Run it with scripts/bench.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

type benchmark struct {
	name string
	run  func(*run)
}

var benchmarks = []benchmark{
	{"throughput", throughput},
	{"tls", secureThroughput},
	{"gzip", compression},
	{"cold", coldStart},
	{"thaw", thaw},
	{"frozen", manyFrozen},
	{"python", pythonStarts},
	{"pythons", manyFrozenPythons},
	{"sandbox", sandboxed},
	{"hop", hop},
	{"release", againstRelease},
	{"h1", httpServers},
	{"s3", s3Clients},
	{"recovery", recovery},
	{"handshake", handshake},
	{"scale", scale},
	{"policies", policies},
	{"rings", rings},
	{"cache", cacheHits},
	{"calls", serviceCalls},
	{"stubs", objectCalls},
	{"namespace", namespace},
	{"hostnames", customHostnames},
	{"shares", fairShares},
	{"objects", objectWrites},
	{"asleep", fromSleep},
	{"writes", dataWrites},
	{"sleepers", manySleeping},
	{"takeover", takeover},
	{"catalog", farCatalog},
	{"r2", largeObject},
	{"alarms", alarmHerds},
	{"drain", drainedBacklog},
	{"neighbours", besideAnEndlessQuery},
	{"wake", largeDatabase},
	{"simulated", simulated},
	{"cost", storeCost},
	{"downloads", slowDownloads},
	{"kv", warmKVRead},
	{"listing", listings},
	{"survey", survey},
	{"logs", keptLogs},
	{"room", waitingRoom},
	{"worlds", worlds},
	{"steps", longRuns},
	{"commits", stepCommits},
	{"stream", largeStream},
}

// slowToBegin are left out by -short unless they are named: their servers and apps are slow to set up.
var slowToBegin = []string{
	"tls", "thaw", "python", "pythons", "release", "stubs", "s3", "objects", "asleep", "writes", "takeover", "catalog", "alarms", "drain", "wake", "kv", "listing", "survey", "worlds", "steps", "commits", "stream",
}

func main() {
	short := flag.Bool("short", false, "only show that each benchmark works; the figures mean little")
	write := flag.Bool("write", false, "put each table in its place in docs/benchmarks.md")
	flag.Parse()
	if *write && (*short || *surveyOnly != "") {
		fmt.Fprintln(os.Stderr, "the figures of -short and -only are not fit to -write")
		os.Exit(2)
	}
	var names []string
	for _, b := range benchmarks {
		names = append(names, b.name)
	}
	for _, name := range flag.Args() {
		if !slices.Contains(names, name) {
			fmt.Fprintf(os.Stderr, "there is no benchmark %q; choose from: %s\n", name, strings.Join(names, ", "))
			os.Exit(2)
		}
	}
	todo := &agenda{short: *short, write: *write}
	for _, b := range benchmarks {
		if flag.NArg() == 0 && (!*short || !slices.Contains(slowToBegin, b.name)) || slices.Contains(flag.Args(), b.name) {
			todo.left = append(todo.left, b)
		}
	}
	for len(todo.left) > 0 {
		todo.measure(todo.left[0].name)
	}
	if *write {
		testbed.Must(new(run), writeSummaries())
	}
}

// agenda has the benchmarks that are still to run.
type agenda struct {
	left         []benchmark
	short, write bool
}

// measure runs a benchmark, if that is still to do.
func (a *agenda) measure(name string) {
	at := slices.IndexFunc(a.left, func(b benchmark) bool { return b.name == name })
	if at < 0 {
		return
	}
	b := a.left[at]
	a.left = slices.Delete(a.left, at, at+1)
	r := &run{agenda: a}
	if name == "takeover" && !testbed.HasOwnNetwork() {
		inOwnNetwork(r, fmt.Sprint("-short=", a.short), fmt.Sprint("-write=", a.write), name)
		return
	}
	fmt.Printf("\n## %s\n\n", name)
	began := time.Now()
	b.run(r)
	if a.write {
		testbed.Must(r, writeTables(name, tables.String()))
	}
	tables.Reset()
	r.finish()
	r.Logf("\n%s took %v", name, time.Since(began).Round(time.Second))
}

// untimed benchmarks only count, so another's idle node does not disturb them.
var untimed = []string{"simulated", "cost"}

// idle lets at least that long pass, and returns how long it was. The untimed benchmarks use the wait, so call it before any heading.
func (r *run) idle(least time.Duration) time.Duration {
	began := time.Now()
	for _, name := range untimed {
		r.measure(name)
	}
	time.Sleep(least - time.Since(began))
	return time.Since(began)
}

// inOwnNetwork runs this program again, where it can build a testbed.Network.
func inOwnNetwork(r *run, args ...string) {
	testbed.Hearth(r)
	again := testbed.InOwnNetwork(args...)
	again.Stdout = os.Stdout
	again.Stderr = os.Stderr
	testbed.Must(r, again.Run())
}

// run is one benchmark's testbed.T.
type run struct {
	*agenda
	failed   bool
	cleanups []func()
}

func (r *run) Context() context.Context        { return context.Background() }
func (r *run) Helper()                         {}
func (r *run) Failed() bool                    { return r.failed }
func (r *run) Cleanup(cleanup func())          { r.cleanups = append(r.cleanups, cleanup) }
func (r *run) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (r *run) Fatalf(format string, args ...any) {
	r.failed = true
	r.Logf(format, args...)
	r.finish()
	if r.agenda != nil && len(r.left) > 0 {
		var names []string
		for _, b := range r.left {
			names = append(names, b.name)
		}
		r.Logf("These have not run: %s", strings.Join(names, " "))
	}
	os.Exit(1)
}

func (r *run) Setenv(name, value string) {
	if before, wasSet := os.LookupEnv(name); wasSet {
		r.Cleanup(func() { _ = os.Setenv(name, before) })
	} else {
		r.Cleanup(func() { _ = os.Unsetenv(name) })
	}
	testbed.Must(r, os.Setenv(name, value))
}

func (r *run) TempDir() string {
	dir, err := os.MkdirTemp("", "hearth-bench-")
	testbed.Must(r, err)
	r.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (r *run) finish() {
	for _, cleanup := range slices.Backward(r.cleanups) {
		cleanup()
	}
	r.cleanups = nil
}

// pick returns full, or short under -short.
func pick[T any](r *run, full, short T) T {
	if r.short {
		return short
	}
	return full
}

func ratio[T time.Duration | float64](a, b T) string {
	return fmt.Sprintf("%.2f×", float64(a)/float64(b))
}

func median[T time.Duration | float64](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
