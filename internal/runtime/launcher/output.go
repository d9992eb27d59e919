package launcher

import (
	"math/rand/v2"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/pool/admission"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
	"github.com/hearth-workers/hearth/internal/telemetry/logs"
	"github.com/hearth-workers/hearth/internal/telemetry/usage"
)

// output takes an instance's output. It passes each line to its trace or to those who tail the Worker,
// and to the kept logs. A sample of the lines goes to the node's log too, at a bounded rate.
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
		o.logOutput(entry.Level, entry.Message)
		return
	}
	switch kind, news := o.caller.TakeLine(entry.Message); {
	case news.Uncaught != nil:
		o.takeException(news.Uncaught)
	case news.Ended != nil:
		o.keepEnded(news.Ended)
	case news.Queried != nil && o.caller.Worker.IsDatabase():
		q := news.Queried
		o.launcher.config.Usage.Add(q.Meter, usage.Count{Queries: q.Statements, RowsRead: q.RowsRead, RowsWritten: q.RowsWritten})
	case kind != invocation.ControlLine:
		o.takeConsole(entry, kind == invocation.TracedLine)
	}
}

func (o *output) takeException(uncaught *invocation.Uncaught) {
	uncaught.Stack = o.caller.MapStack(uncaught.Stack)
	o.keepException(uncaught)
	if uncaught.Called {
		return
	}
	if uncaught.Handler == "fetch" {
		o.echoes++
	}
	text := strings.TrimSpace(uncaught.Name + ": " + uncaught.Message + "\n" + uncaught.Stack)
	if o.mayLog() {
		o.log("Worker threw", "error", text,
			"handler", uncaught.Handler, "method", uncaught.Method, "url", uncaught.URL, "ray", uncaught.Ray)
	}
}

func (o *output) takeConsole(entry workerd.Log, isTraced bool) {
	config := &o.launcher.config
	record, text := cutMark(entry.Message)
	if !isTraced {
		config.Calls.Logged(o.caller, entry.Level, text)
	}
	w := config.Catalog.Snapshot().Workers.Get(string(o.caller.Worker))
	if w == nil || w.LogRate == 0 {
		return
	}
	line := logs.Line{Time: time.Now().UTC(), Level: entry.Level, Text: text}
	config.Logs.Print(w.Key, o.caller.Version, record, line, o.caller.MapStack)
	if !w.NoStoredLogs && rand.Float64() < w.LogRate {
		o.logOutput(entry.Level, text)
	}
}

// mayLog reports whether the rate allows another line in the node's log.
func (o *output) mayLog() bool {
	allowed := o.rate.Take(time.Since(o.began))
	if !allowed {
		o.dropped++
	}
	return allowed
}

func (o *output) logOutput(severity, text string) {
	if o.mayLog() {
		o.log("Worker output", severity, o.caller.MapStack(text))
	}
}

func (o *output) log(message, severity, text string, more ...any) {
	attributes := append([]any{
		"worker", o.caller.Worker, "version", o.caller.Version, "severity", severity, "text", text,
	}, more...)
	if o.dropped > 0 {
		attributes = append(attributes, "dropped_before", o.dropped)
		o.dropped = 0
	}
	o.launcher.config.Log.Info(message, attributes...)
}
