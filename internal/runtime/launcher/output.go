package launcher

import (
	"math/rand/v2"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/runtime/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

// output takes an instance's output. It passes each line to its trace or to those who tail the
// Worker, and a sample of the lines to the node's log, at a bounded rate.
type output struct {
	launcher *Launcher
	caller   *invocation.Caller
	began    time.Time
	rate     admission.Bucket
	// dropped counts the lines over the rate since the last one that was logged.
	dropped int
	// echoes counts the exceptions that have been logged, and that workerd is yet to report in its own words.
	echoes int
}

func (l *Launcher) newOutput(caller *invocation.Caller) *output {
	return &output{
		launcher: l,
		caller:   caller,
		began:    time.Now(),
		rate:     admission.Bucket{Every: 10 * time.Millisecond, Burst: 1000},
	}
}

func (o *output) take(entry workerd.Log) {
	if !entry.Console && o.echoes > 0 && strings.HasPrefix(entry.Message, "Uncaught exception: ") {
		o.echoes--
		return
	}
	if !entry.Console {
		o.log("Worker output", entry.Level, entry.Message)
		return
	}
	kind, uncaught := o.caller.TakeLine(entry.Message)
	if uncaught != nil {
		if uncaught.Handler == "fetch" {
			o.echoes++
		}
		text := strings.TrimSpace(uncaught.Name + ": " + uncaught.Message + "\n" + uncaught.Stack)
		o.log("Worker threw", "error", text,
			"handler", uncaught.Handler, "method", uncaught.Method, "url", uncaught.URL, "ray", uncaught.Ray)
	}
	if kind == invocation.UntracedLine {
		o.launcher.config.Calls.Logged(o.caller, entry.Level, entry.Message)
	}
	if kind != invocation.ControlLine && o.isSampled() {
		o.log("Worker output", entry.Level, entry.Message)
	}
}

// isSampled decides whether a line of the Worker's own goes to the node's log.
func (o *output) isSampled() bool {
	w := o.launcher.config.Catalog.Snapshot().Workers.Get(string(o.caller.Worker))
	return w != nil && rand.Float64() < w.LogRate
}

func (o *output) log(message, severity, text string, more ...any) {
	if !o.rate.Take(time.Since(o.began)) {
		o.dropped++
		return
	}
	attributes := append([]any{
		"worker", o.caller.Worker, "version", o.caller.Version, "severity", severity, "text", o.caller.MapStack(text),
	}, more...)
	if o.dropped > 0 {
		attributes = append(attributes, "dropped_before", o.dropped)
		o.dropped = 0
	}
	o.launcher.config.Log.Info(message, attributes...)
}
