package dispatch

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/invocation"
	"github.com/hearth-workers/hearth/internal/runtime/pool"
	"github.com/hearth-workers/hearth/internal/telemetry/logs"
)

// maxRay is above the length of one that a node makes. A Worker's fetch() can have any.
const maxRay = 64

func rayOf(call *Call) string {
	if values := call.Request.Header["Cf-Ray"]; len(values) > 0 && len(values[0]) <= maxRay {
		return values[0]
	}
	return ""
}

// recordOf describes a call for the kept logs. in is nil for a visitor's request that needs no invocation.
func recordOf(call *Call, version string, in *invocation.Invocation) logs.Record {
	r := logs.Record{Time: time.Now(), Worker: call.Worker, Version: version, ID: rayOf(call), Event: "fetch"}
	var entry invocation.Entry
	if in != nil {
		r.ID = in.Record()
		entry = in.Entry
	}
	r.Entrypoint = entry.Entrypoint
	switch {
	case entry.Event != "":
		var detail struct{ Cron, Queue string }
		_ = json.Unmarshal(entry.Detail, &detail)
		r.Event = entry.Event
		r.Detail = cmp.Or(detail.Cron, detail.Queue)
	case entry.IsRPC():
		r.Event = "rpc"
		r.Detail = strings.Join(entry.Path, ".")
	default:
		path, _, _ := strings.Cut(call.Request.Target, "?")
		r.Method = call.Request.Method
		r.URL = call.Scheme + "://" + call.Request.Host + path
	}
	return r
}

// isRecorded is false for a call that runs none of the Worker's handlers. An object tells of its own invocations.
func isRecorded(call *Call) bool {
	passesThrough := call.Context != nil && (call.Context.Entry.Event == invocation.EventAsset || call.Context.Entry.Event == invocation.EventHosted)
	return !passesThrough && !call.Worker.IsStorage()
}

// beginRecord opens one that ends with the loan. It reports false if the call is not in its Worker's sample.
func (d *Dispatcher) beginRecord(call *Call, w *catalog.Worker, loan *pool.Loan, in *invocation.Invocation) bool {
	if w == nil || w.LogRate == 0 || !isRecorded(call) {
		return false
	}
	r := recordOf(call, loan.Caller().Version, in)
	entry := d.config.Logs.Begin(&r, w.LogRate)
	if entry != nil {
		loan.OnRelease = func(status int, outcome string) { d.config.Logs.End(entry, status, outcome) }
	}
	return entry != nil
}

// recordIfFailed keeps a call that is not in the sample, if it was answered with 500 or above, or its instance was killed.
func (d *Dispatcher) recordIfFailed(call *Call, loan *pool.Loan, in *invocation.Invocation) {
	loan.OnRelease = func(status int, outcome string) {
		wasKilled := outcome == invocation.ExceededCPU || outcome == invocation.ExceededMemory
		if isRecorded(call) && (wasKilled || status >= http.StatusInternalServerError) {
			r := recordOf(call, loan.Caller().Version, in)
			r.Status = status
			r.Outcome = cmp.Or(outcome, invocation.OK)
			d.config.Logs.Tell(&r)
		}
	}
}
