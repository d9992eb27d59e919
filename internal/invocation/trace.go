package invocation

import "encoding/json"

const (
	// maxTraceBytes bounds an invocation's logs and exceptions.
	maxTraceBytes = 256 << 10
	// MaxTraces bounds the traces of a flow.
	MaxTraces = 1000
)

// Outcomes, by Cloudflare's names.
const (
	OK             = "ok"
	Threw          = "exception"
	Canceled       = "canceled"
	ExceededCPU    = "exceededCpu"
	ExceededMemory = "exceededMemory"
	Unknown        = "unknown"
)

// Trace is an invocation as a Tail Worker and `wrangler tail` see it.
type Trace struct {
	Script     string      `json:"scriptName"`
	Version    VersionInfo `json:"scriptVersion,omitzero"`
	Entrypoint string      `json:"entrypoint,omitempty"`
	Namespace  string      `json:"dispatchNamespace,omitempty"`
	Tags       []string    `json:"scriptTags,omitempty"`
	Event      Event       `json:"event"`
	Timestamp  int64       `json:"eventTimestamp"`
	Outcome    string      `json:"outcome"`
	Logs       []Log       `json:"logs"`
	Exceptions []Exception `json:"exceptions"`
	WallTime   int64       `json:"wallTime"`
	Truncated  bool        `json:"truncated"`
	// Incomplete is set on every trace of a flow that lacks some.
	Incomplete bool `json:"incomplete,omitempty"`
	// Unredacted is taken out before anyone sees the trace.
	Unredacted *RequestInfo `json:"unredacted,omitempty"`

	// Children are the Workers that it called. They travel beside the trace.
	Children []Child `json:"-"`
	size     int
	reported bool
}

// VersionInfo names a version.
type VersionInfo struct {
	ID string `json:"id"`
}

// Event has the fields of one kind of event.
type Event struct {
	Request       *RequestInfo  `json:"request,omitempty"`
	Response      *ResponseInfo `json:"response,omitempty"`
	RPCMethod     string        `json:"rpcMethod,omitempty"`
	Cron          string        `json:"cron,omitempty"`
	ScheduledTime int64         `json:"scheduledTime,omitempty"`
	Queue         string        `json:"queue,omitempty"`
	BatchSize     int           `json:"batchSize,omitempty"`
	Consumed      []Consumed    `json:"consumedEvents,omitzero"`
}

// RequestInfo describes a fetch.
type RequestInfo struct {
	URL     string            `json:"url"`
	Method  string            `json:"method"`
	Headers map[string]string `json:"headers"`
	CF      json.RawMessage   `json:"cf,omitempty"`
}

// ResponseInfo describes its response.
type ResponseInfo struct {
	Status int `json:"status"`
}

// Consumed is a trace that a Tail Worker got.
type Consumed struct {
	Script string `json:"scriptName"`
}

// Log is a call of console.
type Log struct {
	Level     string          `json:"level"`
	Message   json.RawMessage `json:"message"`
	Timestamp int64           `json:"timestamp"`
}

// Exception is one that nothing caught.
type Exception struct {
	Name      string `json:"name"`
	Message   string `json:"message"`
	Stack     string `json:"stack,omitempty"`
	Timestamp int64  `json:"timestamp"`
}

// ChildState is what a caller knows of a call.
type ChildState int

const (
	// Ran means that the callee's node owes a trace.
	Ran ChildState = iota
	// Refused means that the callee's node answered with a fault, and may not have run it.
	Refused
	// Lost means that the callee's node stopped answering.
	Lost
)

// Child is a call to another Worker.
type Child struct {
	Span   string     `json:"span"`
	Script string     `json:"script"`
	State  ChildState `json:"state,omitempty"`
	// Tails counts those of the caller's that it reports to.
	Tails int `json:"tails"`
}

func (t *Trace) add(log *Log, exception *Exception, size int) {
	t.size += size
	switch {
	case exception != nil && (t.size <= maxTraceBytes || len(t.Exceptions) == 0):
		t.Exceptions = append(t.Exceptions, *exception)
	case log != nil && t.size <= maxTraceBytes && len(log.Message) > 0 && log.Message[0] == '[':
		t.Logs = append(t.Logs, *log)
	default:
		t.Truncated = true
	}
}

// Size is about the memory that the trace takes.
func (t *Trace) Size() int { return min(t.size, maxTraceBytes) + 1<<10 }

// status is that of the response, or 0 if there was none.
func (t *Trace) status() int {
	if t.Event.Response == nil {
		return 0
	}
	return t.Event.Response.Status
}
