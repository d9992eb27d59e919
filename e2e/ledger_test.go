package e2e

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

//go:embed testdata/background.js
var backgroundWorker string

// job is a piece of background work that background.js is asked to begin. Times are in milliseconds.
type job struct {
	Kind    string `json:"kind"`
	ID      string `json:"id"`
	After   int64  `json:"after,omitempty"`
	Lasting int64  `json:"lasting,omitempty"`
	Size    int    `json:"size,omitempty"`
	// Format is a message's content type. With AwaitsEvent, a Workflow waits for the event "go" before its step.
	Format      string `json:"format,omitempty"`
	AwaitsEvent bool   `json:"awaitsEvent,omitempty"`
	// OutsideStep has a Workflow do its work in run() itself.
	OutsideStep bool `json:"outsideStep,omitempty"`
}

// piece is what a ledger knows of one piece of work.
type piece struct {
	kind         string
	isAccepted   bool
	starts, ends []time.Time
	// lastAttempt is the highest number that the work was told it had.
	lastAttempt int
}

// span is the time during which a fault may have hit work in flight.
type span struct{ from, to time.Time }

// ledger is a server that hears of each start and end of background work, and judges them.
type ledger struct {
	t   *testing.T
	URL string

	mu     sync.Mutex
	pieces map[string]*piece
	faults []span
}

func newLedger(t *testing.T, address string) *ledger {
	l := &ledger{t: t, pieces: map[string]*piece{}}
	listener, err := net.Listen("tcp", address+":0")
	must(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: l}}
	server.Start()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	l.URL = server.URL
	return l
}

func (l *ledger) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	if millis, err := strconv.Atoi(query.Get("ms")); err == nil {
		if r.Header.Get("Upgrade") != "" {
			socket, err := websocket.Accept(w, r, nil)
			if err != nil {
				return
			}
			defer socket.Close(websocket.StatusNormalClosure, "")
		}
		select {
		case <-time.After(time.Duration(millis) * time.Millisecond):
		case <-r.Context().Done():
		}
		return
	}
	attempt, _ := strconv.Atoi(query.Get("attempt"))
	l.edit(query.Get("kind"), query.Get("id"), func(p *piece) {
		p.lastAttempt = max(p.lastAttempt, attempt)
		if r.URL.Path == "/start" {
			p.starts = append(p.starts, time.Now())
		} else {
			p.ends = append(p.ends, time.Now())
		}
	})
	w.WriteHeader(http.StatusNoContent)
}

func (l *ledger) edit(kind, id string, edit func(*piece)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.pieces[id] == nil {
		l.pieces[id] = &piece{kind: kind}
	}
	edit(l.pieces[id])
}

// piece returns a copy.
func (l *ledger) piece(id string) (found piece) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p := l.pieces[id]; p != nil {
		found = *p
	}
	return found
}

// expect notes work that must happen.
func (l *ledger) expect(kind, id string) { l.edit(kind, id, func(p *piece) { p.isAccepted = true }) }

// expectTick notes a tick that must happen, and returns its ID.
func (l *ledger) expectTick(worker, cron string, at time.Time) string {
	id := fmt.Sprint(worker, " ", cron, " ", at.UnixMilli())
	l.expect("tick", id)
	return id
}

// tryToBegin asks the Worker "work" to begin jobs, and notes those that it accepts. It returns why any were not.
func (l *ledger) tryToBegin(n *testbed.Node, jobs ...job) (failure string) {
	body, _ := json.Marshal(jobs)
	reply := n.Do(http.MethodPost, "work", bytes.NewReader(body))
	var answer struct {
		Accepted []string
		Failure  string
	}
	if json.Unmarshal([]byte(reply.Body), &answer) != nil {
		return reply.String()
	}
	for _, j := range jobs {
		if slices.Contains(answer.Accepted, j.ID) {
			l.expect(j.Kind, j.ID)
		}
	}
	return answer.Failure
}

func (l *ledger) begin(n *testbed.Node, jobs ...job) {
	l.t.Helper()
	if failure := l.tryToBegin(n, jobs...); failure != "" {
		l.t.Fatalf("beginning %d jobs: %s", len(jobs), failure)
	}
}

// during notes the time that a fault takes.
func (l *ledger) during(fault func()) {
	from := time.Now()
	fault()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.faults = append(l.faults, span{from, time.Now()})
}

// unfinished counts the work that was accepted, and has not ended.
func (l *ledger) unfinished() (count int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.pieces {
		if p.isAccepted && len(p.ends) == 0 {
			count++
		}
	}
	return count
}

// awaitEnds waits until all accepted work has ended, or none has for so long.
func (l *ledger) awaitEnds(patience time.Duration) {
	for least, since := l.unfinished(), time.Now(); least > 0 && time.Since(since) < patience; time.Sleep(100 * time.Millisecond) {
		if left := l.unfinished(); left < least {
			least = left
			since = time.Now()
		}
	}
}

const (
	// recordedWithin is how long after its end a piece of work may still be in flight, as its end is being committed.
	recordedWithin = 3 * time.Second
	// feltFor is how long after a fault its effects may go on: a lease runs out, and a host hands over.
	feltFor = 3 * time.Second
)

// wasHit reports whether a fault met the run that began at a time, and was followed by another at next.
func (p *piece) wasHit(began, next time.Time, faults []span) bool {
	until := next
	if i := slices.IndexFunc(p.ends, func(end time.Time) bool { return !end.Before(began) && end.Before(next) }); i >= 0 {
		until = p.ends[i].Add(recordedWithin)
	}
	return slices.ContainsFunc(faults, func(f span) bool { return f.from.Before(until) && began.Before(f.to.Add(feltFor)) })
}

// complaints has one for each piece that was lost, was repeated for no fault, or had a retry used up.
func (l *ledger) complaints() (all []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(l.pieces)) {
		p := l.pieces[id]
		if p.isAccepted && len(p.ends) == 0 {
			all = append(all, fmt.Sprintf("the %s %q was lost, after %d starts", p.kind, id, len(p.starts)))
		}
		for i := 1; i < len(p.starts); i++ {
			if !p.wasHit(p.starts[i-1], p.starts[i], l.faults) {
				all = append(all, fmt.Sprintf("the %s %q was repeated for no fault: starts %s, ends %s", p.kind, id, clockTimes(p.starts), clockTimes(p.ends)))
			}
		}
		if p.lastAttempt > 1 {
			all = append(all, fmt.Sprintf("the %s %q came to attempt %d, though it never failed", p.kind, id, p.lastAttempt))
		}
	}
	return all
}

func clockTimes(times []time.Time) (shown []string) {
	for _, t := range times {
		shown = append(shown, t.UTC().Format("15:04:05.000"))
	}
	return shown
}

// expectWhole waits for the work that is left, and then judges all of it.
func (l *ledger) expectWhole(patience time.Duration) {
	l.t.Helper()
	l.awaitEnds(patience)
	if all := l.complaints(); len(all) > 0 {
		l.t.Errorf("%d complaints:", len(all))
		for i := 0; i < len(all); i += 1 + len(all)/20 {
			l.t.Error(all[i])
		}
	}
}

// deployTicker deploys background.js with nothing but a handler for ticks, which last so long.
func (l *ledger) deployTicker(api client.Client, name string, lasting time.Duration) {
	l.t.Helper()
	must(l.t, api.Deploy(l.t.Context(), name, testbed.Metadata("bindings", l.bindings(name, lasting)), testbed.Module(backgroundWorker)))
}

func (l *ledger) bindings(name string, ticksLast time.Duration) []object {
	return []object{
		{"type": "plain_text", "name": "LEDGER", "text": l.URL},
		{"type": "plain_text", "name": "NAME", "text": name},
		{"type": "json", "name": "TICKS_LAST", "json": ticksLast.Milliseconds()},
	}
}

// redeploy uploads a new version of the Worker "work".
func (l *ledger) redeploy(c *testbed.Cluster, more ...any) {
	l.t.Helper()
	c.Deploy("work", backgroundWorker, append(more, "bindings", append(l.bindings("work", time.Second),
		object{"type": "durable_object_namespace", "name": "TIMERS", "class_name": "Timer"},
		object{"type": "queue", "name": "QUEUE", "queue_name": "jobs"},
		object{"type": "workflow", "name": "FLOW", "workflow_name": "flow", "class_name": "Flow"}))...)
}

// deploy makes the Worker "work", with its class, its Workflow and its queue. The queue has no consumer yet.
func (l *ledger) deploy(c *testbed.Cluster) {
	l.t.Helper()
	create(c, "queues", object{"queue_name": "jobs"})
	l.redeploy(c, "migrations", object{"new_tag": "v1", "new_sqlite_classes": []string{"Timer"}})
	inOwnAccount(l.t, c.Live(), http.MethodPut, "/workflows/flow", object{"script_name": "work", "class_name": "Flow"}, nil)
}

// consumeOnce makes "work" the queue's consumer, or changes its settings. A message that uses up its one attempt is lost.
func consumeOnce(c *testbed.Cluster, settings object) {
	c.T.Helper()
	all := object{"max_retries": 0, "max_wait_time_ms": 0}
	maps.Copy(all, settings)
	create(c, "queues/jobs/consumers", object{"script_name": "work", "settings": all})
}

func setCrons(t *testing.T, api client.Client, worker string, crons ...string) {
	t.Helper()
	body := []object{}
	for _, cron := range crons {
		body = append(body, object{"cron": cron})
	}
	must(t, api.Call(t.Context(), http.MethodPut, client.ScriptPath(worker)+"/schedules", body, nil))
}

// nextMinute returns the first whole minute that is at least so far off, and a cron expression for it.
func nextMinute(lead time.Duration) (time.Time, string) {
	at := time.Now().UTC().Add(lead + time.Minute).Truncate(time.Minute)
	return at, fmt.Sprint(at.Minute(), " * * * *")
}
