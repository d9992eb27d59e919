package sim

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/traffic"
	"github.com/hearth-workers/hearth/internal/telemetry/accesslog"
)

const (
	maxReplayed = 50_000_000
	maxLogLine  = 1 << 20
	maxLogSpan  = 400 * 24 * time.Hour
)

// Replay gathers access logs, of any nodes and in any order.
type Replay struct {
	origin   time.Time
	requests []traffic.Request
	workers  []traffic.Worker
	byKey    map[string]int32
	nodes    map[string]uint32
	versions map[version]time.Duration // when each was first seen
}

type version struct {
	worker int32
	id     string
}

// Read adds a log. Its last line may be cut short, as that of a running node can be.
func (r *Replay) Read(log io.Reader) error {
	if r.byKey == nil {
		r.byKey = map[string]int32{}
		r.nodes = map[string]uint32{}
		r.versions = map[version]time.Duration{}
	}
	lines := bufio.NewScanner(log)
	lines.Buffer(nil, maxLogLine)
	var broken error
	for number := 1; lines.Scan(); number++ {
		line := bytes.TrimSpace(lines.Bytes())
		if len(line) == 0 {
			continue
		}
		if broken != nil {
			return broken
		}
		var entry accesslog.Entry
		switch err := json.Unmarshal(line, &entry); {
		case err != nil || entry.Time.IsZero() || entry.Node == "":
			broken = fmt.Errorf("line %d is not an entry of --access-log: %.80q", number, line)
			if number > 1 && line[0] == '{' &&
				json.NewDecoder(bytes.NewReader(line)).Decode(new(any)) == io.ErrUnexpectedEOF {
				continue
			}
			return broken
		case entry.Format > accesslog.Format:
			return fmt.Errorf("line %d has format %d, and this release reads up to %d", number, entry.Format,
				accesslog.Format)
		case entry.Worker != "":
			if err := r.add(entry); err != nil {
				return fmt.Errorf("line %d: %w", number, err)
			}
		}
	}
	return lines.Err()
}

func (r *Replay) add(entry accesslog.Entry) error {
	if len(r.requests) == 0 {
		r.origin = entry.Time
	}
	at := entry.Time.Sub(r.origin)
	if len(r.requests) == maxReplayed || at.Abs() > maxLogSpan {
		return fmt.Errorf("a replay takes up to %d requests, within %d days. Give fewer logs", maxReplayed,
			maxLogSpan/(24*time.Hour))
	}
	worker, known := r.byKey[entry.Worker]
	if !known {
		worker = int32(len(r.workers))
		r.byKey[entry.Worker] = worker
		r.workers = append(r.workers, traffic.Worker{Key: entry.Worker})
	}
	w := &r.workers[worker]
	w.Memory = max(w.Memory, min(entry.Memory, 1<<40))
	if entry.StartCost > 0 {
		w.StartCost = time.Duration(min(entry.StartCost, 60_000) * float64(time.Millisecond))
	}
	if _, known := r.nodes[entry.Node]; !known {
		r.nodes[entry.Node] = uint32(len(r.nodes))
	}
	if first, known := r.versions[version{worker, entry.Version}]; !known || at < first {
		r.versions[version{worker, entry.Version}] = at
	}
	r.requests = append(r.requests, traffic.Request{At: at, Worker: worker, Entry: r.nodes[entry.Node], Count: 1})
	return nil
}

// Use gives a setup the logs' Workers, requests and deploys, and their nodes
// too unless it is given a count. Figures are taken after the setup's Warmup.
func (r *Replay) Use(s *Setup, count int, model Node) error {
	if len(r.requests) == 0 {
		return errors.New("the logs have no request for a Worker")
	}
	slices.SortStableFunc(r.requests, func(a, b traffic.Request) int { return cmp.Compare(a.At, b.At) })
	begin := r.requests[0].At
	end := r.requests[len(r.requests)-1].At
	s.Duration = end - begin - s.Warmup + 1
	if s.Duration <= 0 {
		return fmt.Errorf("the logs span %v, and --warmup is %v. Give a shorter one", (end - begin).Round(time.Millisecond),
			s.Warmup)
	}
	s.Nodes = Equal(cmp.Or(count, len(r.nodes)), model)
	if count == 0 {
		for name, i := range r.nodes {
			s.Nodes[i].Name = name
		}
	}
	s.Requests = func(yield func(traffic.Request) bool) {
		for i, request := range r.requests {
			request.At -= begin
			if count > 0 {
				request.Entry = uint32(i)
			}
			if !yield(request) {
				return
			}
		}
	}
	// A Worker that never answered left no measurements, and gets the least that one costs.
	s.Workers = slices.Clone(r.workers)
	for i, w := range s.Workers {
		s.Workers[i].StartCost = cmp.Or(w.StartCost, traffic.BaseStart)
		s.Workers[i].Memory = cmp.Or(w.Memory, traffic.BaseMemory)
	}
	s.Events = append(s.Events, r.deploys(begin)...)
	return nil
}

// deploys lets a version's first request stand for its deploy. A Worker's first version was there before the logs began.
func (r *Replay) deploys(begin time.Duration) (events []Event) {
	versions := slices.SortedFunc(maps.Keys(r.versions), func(a, b version) int {
		return cmp.Or(cmp.Compare(a.worker, b.worker), cmp.Compare(r.versions[a], r.versions[b]))
	})
	for i, v := range versions {
		if i > 0 && versions[i-1].worker == v.worker {
			events = append(events, Event{r.versions[v] - begin, Deploy, int(v.worker)})
		}
	}
	return events
}
