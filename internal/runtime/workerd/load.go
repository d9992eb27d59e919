package workerd

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"capnproto.org/go/capnp/v3"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
	"github.com/hearth-workers/hearth/internal/runtime/python"
)

// Limits bound a process while it loads a Worker.
type Limits struct {
	// CPU is for the top-level code.
	CPU time.Duration
	// Memory is private memory in bytes. See MemoryLimit.
	Memory int64
	// Overhead is further memory, for what Hearth itself does in the process.
	Overhead int64
}

// MemoryLimit adds what a process needs only to hold the bundle: the config
// that brought it, and the copies that workerd and V8 make.
func (l Limits) MemoryLimit(m *catalog.Manifest) int64 {
	return l.forLanguage(m).Memory + l.Overhead + 3*int64(m.Size())
}

// forLanguage adds what a Python Worker may take.
func (l Limits) forLanguage(m *catalog.Manifest) Limits {
	if m.IsPython() {
		l.CPU += pythonStartupCPU
		l.Memory += pythonMemory
	}
	return l
}

// cpuLimit likewise adds the time to make those copies, which is long where memory is slow to come by.
func (l Limits) cpuLimit(m *catalog.Manifest) time.Duration {
	return l.forLanguage(m).CPU + time.Duration(m.Size()>>20)*cpuPerMiB
}

const (
	cpuPerMiB   = 30 * time.Millisecond
	loadTimeout = 30 * time.Second
	loadWatch   = 20 * time.Millisecond
	// busyFactor is how many times its limit of CPU a load may last, as it may have to share a core.
	busyFactor = 4
)

// Startup is what loading a Worker showed.
type Startup struct {
	CPU      time.Duration
	Memory   int64
	Handlers []string
	// Entrypoints is as in Status.
	Entrypoints []string
	// Python is a Python Worker's snapshot. Only a check of a deploy sets it.
	Python *catalog.PythonSnapshot
	// DroppedRules has workerd's complaints about _redirects and _headers. Only a check of a deploy sets it.
	DroppedRules []string
}

var droppedRules = regexp.MustCompile(`(?s)^service ` + assetsService + `: Found \d+ invalid (?:redirect|header) rule.*?\n(.*)`)

// DroppedRules returns the lines and the reasons, if the entry tells of rules for static files that workerd leaves out.
func (l Log) DroppedRules() string {
	if found := droppedRules.FindStringSubmatch(l.Message); found != nil && !l.Console {
		return found[1]
	}
	return ""
}

// StartError is a fault of the Worker itself, which another try would repeat.
type StartError struct{ Message string }

func (e *StartError) Error() string { return e.Message }

var newestDate = regexp.MustCompile(`the newest date supported by this server binary is "([0-9-]{10})"`)

// NewestDate is the last compatibility date that workerd knows, if the Worker failed for asking for a later one.
func (e *StartError) NewestDate() string {
	if found := newestDate.FindStringSubmatch(e.Message); found != nil {
		return found[1]
	}
	return ""
}

// loading is a load that is under way.
type loading struct {
	worker catalog.WorkerKey
	limits Limits
	// cpuLimit and memoryLimit have what is added for the bundle. cpuBefore is what the process had used as a spare.
	cpuLimit, cpuBefore time.Duration
	memoryLimit         int64
}

// Load gives a spare its Worker, whose content must be in memory, and returns once the top-level code has run.
// A host is then parked. On an error the process has ended. onLog is as for SetOutput.
func (p *Process) Load(ctx context.Context, m *catalog.Manifest, limits Limits, attached Attachments, onLog func(Log)) (Startup, error) {
	p.loading = loading{worker: m.Worker, limits: limits.forLanguage(m), cpuLimit: limits.cpuLimit(m), memoryLimit: limits.MemoryLimit(m)}
	p.mu.Lock()
	p.onLog = onLog
	p.clustered = attached.Cluster != nil
	p.mu.Unlock()
	if err := p.configure(ctx, m, attached); err != nil {
		p.Kill()
		<-p.done
		return Startup{}, err
	}
	if attached.Cluster != nil {
		return p.watchLoad(ctx, func(context.Context) (Status, error) { return Status{}, p.awaitParked() })
	}
	close(p.ungated)
	return p.watchLoad(ctx, p.Status)
}

// configure gives the process its config.
func (p *Process) configure(ctx context.Context, m *catalog.Manifest, attached Attachments) error {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, p.Kill)()
	if attached.Cluster != nil {
		if err := p.connect(ctx); err != nil {
			return err
		}
	}
	config, err := p.config(m, p.loading.limits, attached)
	if err == nil {
		// The node's own watch comes first, and says why.
		err = p.engine.Cgroups.Limit(p.PID(), 2*p.loading.memoryLimit+core.MaxBuffers)
	}
	if err != nil {
		return err
	}
	if err := capnp.NewEncoder(p.stdin).Encode(config); err != nil {
		return fmt.Errorf("giving workerd its config: %w", err)
	}
	_ = p.stdin.Close()
	p.loading.cpuBefore = p.CPU()
	return nil
}

// watchLoad holds the process to its limits until await has returned. On an error the process has ended.
func (p *Process) watchLoad(ctx context.Context, await func(context.Context) (Status, error)) (_ Startup, err error) {
	defer func() {
		if err != nil {
			p.Kill()
			<-p.done
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, max(loadTimeout, busyFactor*p.loading.limits.CPU))
	defer cancel()
	defer context.AfterFunc(ctx, p.Kill)()

	var status Status
	answered := make(chan error, 1)
	go func() {
		var err error
		status, err = await(ctx)
		answered <- err
	}()
	watch := time.NewTicker(loadWatch)
	defer watch.Stop()
	for ready := false; ; {
		select {
		case err := <-answered:
			ready = true
			if err != nil {
				return Startup{}, p.explain(ctx, err)
			}
		case <-watch.C:
		}
		startup := Startup{CPU: p.CPU() - p.loading.cpuBefore, Memory: p.Memory()}
		if err := p.loading.check(startup); err != nil {
			return Startup{}, err
		}
		if ready {
			p.withoutGarbage = startup.Memory
			startup.Handlers = slices.DeleteFunc(status.Handlers, func(h string) bool { return h == "" })
			startup.Entrypoints = status.Entrypoints
			return startup, nil
		}
	}
}

func (l loading) check(startup Startup) error {
	switch {
	case startup.CPU > l.cpuLimit:
		// Wrangler profiles the Worker when it sees the word "startup".
		return &StartError{fmt.Sprintf(
			"Script startup exceeded CPU time limit: the top-level code of %s may use %v. Move work into a handler.",
			l.worker.Name(), l.limits.CPU)}
	case startup.Memory > l.memoryLimit:
		return &StartError{fmt.Sprintf(
			"Script startup exceeded memory limit: the top-level code of %s may use %d MiB.", l.worker.Name(), l.limits.Memory>>20)}
	}
	return nil
}

// CheckFlags refuses experimental compatibility flags, as a workerd without such features does.
func (e *Engine) CheckFlags(ctx context.Context, m *catalog.Manifest, limits Limits) error {
	flags := m.CompatibilityFlags
	if m.IsPython() {
		flags = python.WorkerdFlags(m)
	}
	if !slices.ContainsFunc(flags, func(flag string) bool {
		_, known := e.allowed.Load(flag)
		return !known
	}) {
		return nil
	}
	p, err := e.startEmptyWorker(ctx, m.CompatibilityDate, flags, limits)
	if err != nil {
		return err
	}
	p.Kill()
	<-p.done
	for _, flag := range flags {
		e.allowed.Store(flag, true)
	}
	return nil
}

// startEmptyWorker loads a Worker that does nothing into a process without experimental features.
func (e *Engine) startEmptyWorker(ctx context.Context, date string, flags []string, limits Limits) (*Process, error) {
	p, err := e.spawn(Stateless)
	if err != nil {
		return nil, err
	}
	empty := catalog.Module{
		Name:    "index.js",
		Type:    "application/javascript+module",
		Content: catalog.Content{Data: []byte("export default {}")},
	}
	bare := &catalog.Manifest{Modules: []catalog.Module{empty}, CompatibilityDate: date, CompatibilityFlags: flags}
	_, err = p.Load(ctx, bare, limits, Attachments{}, nil)
	return p, err
}

// explain turns a failed load into what workerd said about it.
func (p *Process) explain(ctx context.Context, cause error) error {
	if ctx.Err() != nil {
		return fmt.Errorf("workerd did not load the Worker: %w", ctx.Err())
	}
	select {
	case <-p.done:
	case <-time.After(time.Second):
		return &StartError{cause.Error()}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.errors) == 0 {
		return fmt.Errorf("workerd ended while it loaded the Worker: %s", p.cmd.ProcessState)
	}
	if last := p.errors[len(p.errors)-1]; strings.Contains(last, "cluster") && p.clustered {
		return fmt.Errorf("workerd could not join the Worker's group: %s", last)
	}
	var lines []string
	for line := range strings.SplitSeq(strings.Join(p.errors, "\n"), "\n") {
		if !ownFrame.MatchString(line) {
			lines = append(lines, strings.TrimPrefix(line, "service "+mainService+": "))
		}
	}
	return &StartError{rewording.Replace(strings.Join(lines, "\n"))}
}

// ownFrame matches a line of a stack that is about Hearth's code.
var ownFrame = regexp.MustCompile(`^(\s+at|\s+imported from|Socket) .*(` + runtimeModule + `|` + internalModule + `|` +
	controlEntrypoint + `)`)

var rewording = strings.NewReplacer(
	"To use this flag, you must pass --experimental on the command line.", "Hearth does not allow experimental flags.",
	// Wrangler maps a place back to the source only by the module's own name.
	"file:///bundle/"+entryModule, "the main module",
	"file:///bundle/", "",
)
