// Package logs keeps what Workers' invocations did, in the store, and searches that.
//
// A Keeper gathers a node's records, and writes a file for each account every few seconds. It never
// makes a request wait: what it has no room for is dropped, and counted.
package logs

import (
	"hash/fnv"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
)

// Record is an invocation, and a line of JSON in a file. One that runs for long is several, with one ID.
type Record struct {
	Time   time.Time         `json:"time"`
	Worker catalog.WorkerKey `json:"worker"`
	// Tag tells the Worker from a deleted one that had its name, and may have been someone else's.
	Tag     string `json:"tag,omitempty"`
	Version string `json:"version,omitempty"`
	Node    string `json:"node"`
	// ID is the ray, if there is one. A call adds a slash and more to it.
	ID string `json:"id,omitempty"`
	// Event is a handler's name, such as "fetch", "alarm" or "rpc", or else one of the constants below.
	Event string `json:"event"`
	// Entrypoint is the export or the class that ran, and Object the name or the ID of a Durable Object.
	Entrypoint string `json:"entrypoint,omitempty"`
	Object     string `json:"object,omitempty"`
	// Detail is a cron trigger's expression, a queue's name or an RPC method's.
	Detail string `json:"detail,omitempty"`
	Method string `json:"method,omitempty"`
	// URL has no query, which often holds a secret.
	URL    string `json:"url,omitempty"`
	Status int    `json:"status,omitempty"`
	// Outcome has Cloudflare's names. It is empty in a record that does not have the invocation's end.
	Outcome    string      `json:"outcome,omitempty"`
	Millis     float64     `json:"ms,omitempty"`
	Lines      []Line      `json:"lines,omitempty"`
	Exceptions []Exception `json:"exceptions,omitempty"`
	// Truncated is set if lines or exceptions were over the limit.
	Truncated bool `json:"truncated,omitempty"`
}

// The events that are no handler's.
const (
	// Console is output that came outside any invocation, or long before or after its end.
	Console = "console"
	// Kill is the end of an instance that failed.
	Kill = "kill"
)

// The outcomes that this package tells apart.
const (
	ok       = "ok"
	threw    = "exception"
	canceled = "canceled"
)

// Line is a call of console.
type Line struct {
	Time  time.Time `json:"time"`
	Level string    `json:"level"`
	Text  string    `json:"text"`
}

// Exception is one that left a handler. Its stack has places in the Worker's source, if that has a map.
type Exception struct {
	Name    string `json:"name"`
	Message string `json:"message"`
	Stack   string `json:"stack,omitempty"`
}

// headSize is about the memory that a record takes without its lines and exceptions.
func (r *Record) headSize() int {
	size := recordCost
	for _, text := range []string{r.ID, r.Event, r.Entrypoint, r.Object, r.Detail, r.Method, r.URL} {
		size += len(text)
	}
	return size
}

// dropRequest leaves nothing that a caller has chosen.
func (r *Record) dropRequest() {
	r.Object = ""
	r.Detail = ""
	r.Method = ""
	r.URL = ""
	if r.Status < http.StatusInternalServerError {
		r.Status = 0
	}
}

// RayOf returns the ray in a record's ID.
func RayOf(id string) string {
	ray, _, _ := strings.Cut(id, "/")
	return ray
}

// IsError reports whether the invocation threw, was killed, or answered with 500 or above. Its record is kept whatever the sample.
func (r *Record) IsError() bool {
	return len(r.Exceptions) > 0 || r.Outcome != "" && r.Outcome != ok && r.Outcome != canceled || r.Status >= http.StatusInternalServerError
}

// isSampled goes by the ray, so that all parts of a record, and all Workers of a flow, agree.
func isSampled(id string, rate float64) bool {
	if rate <= 0 || rate >= 1 {
		return rate > 0
	}
	if ray := RayOf(id); ray != "" {
		id = ray
	}
	const steps = 1_000_003
	return float64(hash(id)%steps) < rate*steps
}

func hash(text string) uint64 {
	sum := fnv.New64a()
	sum.Write([]byte(text))
	return sum.Sum64()
}

// Title says in a few words what was invoked.
func (r *Record) Title() string {
	words := []string{r.Entrypoint, r.Object, r.Event, r.Detail}
	if r.URL != "" {
		words = []string{r.Entrypoint, r.Object, r.Method, r.URL}
	}
	return strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), " ")
}
