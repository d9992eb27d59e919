package launcher

import (
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/telemetry/figures"
	"github.com/hearth-workers/hearth/internal/telemetry/logs"
)

// This file makes records of what runtime/workerd/js/records.ts and classes.ts write.
// Worker code can write the same, and so can falsify only its own logs.

const (
	// mark is on both sides of the ID with which a console line may begin.
	mark = "\x1e"
	// maxName bounds the short texts of a record.
	maxName = 200
	maxURL  = 16 << 10
)

func short(text string) string { return strings.Clone(text[:min(len(text), maxName)]) }

// cutMark returns the ID of a line's record, which may be empty, and the line without it.
func cutMark(line string) (record, text string) {
	rest, isMarked := strings.CutPrefix(line, mark)
	record, text, isWhole := strings.Cut(rest, mark)
	if !isMarked || !isWhole {
		return "", line
	}
	// A part of the line would keep all of it in memory.
	return short(record), strings.Clone(strings.TrimPrefix(text, " "))
}

func (o *output) keep(r logs.Record, thrown *invocation.Exception) {
	if o.caller.Worker.IsStorage() {
		return
	}
	r.URL = strings.Clone(r.URL[:min(len(r.URL), maxURL)])
	r.Worker = o.caller.Worker
	r.Version = o.caller.Version
	r.Outcome = invocation.OK
	if thrown != nil {
		r.Outcome = invocation.Threw
		r.Exceptions = []logs.Exception{{Name: thrown.Name, Message: thrown.Message, Stack: thrown.Stack}}
	}
	o.launcher.config.Logs.Tell(&r)
}

func (o *output) countError() {
	o.launcher.config.Figures.Add(o.caller.Worker, figures.Figure{Errors: 1})
}

func (o *output) keepException(u *invocation.Uncaught) {
	// The pool counts the requests that fail.
	if u.Method == "" {
		o.countError()
	}
	o.keep(logs.Record{
		Time:   time.Now(),
		ID:     short(u.Record),
		Event:  short(u.Handler),
		Detail: short(u.Detail),
		Method: short(u.Method),
		URL:    u.URL,
	}, &u.Exception)
}

func (o *output) keepEnded(e *invocation.Ended) {
	if e.Exception != nil {
		e.Exception.Stack = o.caller.MapStack(e.Exception.Stack)
		o.launcher.config.Calls.ObjectThrew(o.caller, e)
		// Any other exception of an object's goes to its caller, and is counted there if that fails for it.
		if e.Event != "fetch" && e.Event != "rpc" {
			o.countError()
		}
	}
	millis := min(max(e.Millis, 0), float64(time.Since(o.began).Milliseconds()))
	o.keep(logs.Record{
		Time:       time.Now().Add(-time.Duration(millis) * time.Millisecond),
		ID:         short(e.ID),
		Event:      short(e.Event),
		Entrypoint: short(e.Entrypoint),
		Object:     short(e.Object),
		Detail:     short(e.Detail),
		Method:     short(e.Method),
		URL:        e.URL,
		Status:     e.Status,
		Millis:     millis,
	}, e.Exception)
}
