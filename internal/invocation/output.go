package invocation

import (
	"encoding/json"
	"strings"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// The shim tells the node about invocations by control lines on standard output, which are not
// lost when the process is killed. runtime/workerd/js/invocation.ts writes them.
const controlPrefix = "hearth-control "

// control is a control line. It has one field besides the handle.
type control struct {
	Handle string
	// Background says that waitUntil work has begun, or has all ended.
	Background *bool
	Log        *Log
	Exception  *Exception
	// Accepted names a call whose WebSocket the Worker uses itself.
	Accepted string
	News
}

// News is what a control line tells that is not for a trace. At most one part is set.
type News struct {
	Uncaught *Uncaught
	Ended    *Ended
	Queried  *Queried
}

// Queried is what a call to D1 has done. It counts only from a storage Worker, as any Worker can write such a line.
type Queried struct {
	Meter                             catalog.WorkerKey
	Statements, RowsRead, RowsWritten int64
}

// Ended is an invocation of a Durable Object. Its fields are those of a record in the kept logs.
type Ended struct {
	ID, Event, Entrypoint, Object, Detail, Method, URL string
	Status                                             int
	Millis                                             float64 `json:"ms"`
	Exception                                          *Exception
}

// Uncaught is an exception that left a handler. The request's fields are empty if it had none.
type Uncaught struct {
	Exception
	// Handler is "fetch", "queue" and so on, or "waitUntil".
	Handler          string
	Method, URL, Ray string
	// Record is its invocation's ID in the kept logs, and Detail as in a record there.
	Record, Detail string
	// Called is set if it goes back to a Worker.
	Called bool
}

// LineKind is what a line of an instance's console output turned out to be.
type LineKind uint8

const (
	// ControlLine is Hearth's own, and is not to be shown.
	ControlLine LineKind = iota
	// TracedLine is the Worker's, and a trace has it already.
	TracedLine
	// UntracedLine is the Worker's, and belongs to no trace.
	UntracedLine
)

// TakeLine takes the instance's console output, a line at a time and in order.
func (c *Caller) TakeLine(line string) (LineKind, News) {
	// A traced call of console.log gives a control line, and then its usual line.
	traced := c.nextLineTraced
	c.nextLineTraced = false
	text, isControl := strings.CutPrefix(line, controlPrefix)
	switch {
	case isControl:
		return ControlLine, c.takeControl(text)
	case traced:
		return TracedLine, News{}
	}
	return UntracedLine, News{}
}

func (c *Caller) takeControl(text string) News {
	var message control
	if json.Unmarshal([]byte(text), &message) != nil {
		// The line was cut off at the limit. It begins with its handle, whose trace is then marked as truncated.
		message.Handle, _, _ = strings.Cut(strings.TrimPrefix(text, `{"handle":"`), `"`)
	}
	if shortcut := c.Shortcut(message.Accepted); shortcut != nil {
		shortcut.Decline()
	}
	c.nextLineTraced = message.Log != nil
	if message.Exception != nil {
		message.Exception.Stack = c.MapStack(message.Exception.Stack)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	in := c.open[message.Handle]
	switch {
	case in == nil:
	case message.Background != nil && *message.Background:
		in.background = working
	case message.Background != nil:
		in.background = finished
		if in.phase == released {
			in.endLocked()
		}
	case in.trace != nil:
		if message.Exception != nil {
			in.failLocked(Threw)
		}
		in.trace.add(message.Log, message.Exception, len(text))
	}
	return message.News
}
