package spans

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/telemetry/logs"
)

// severities has OpenTelemetry's number for each level of console.
var severities = map[string]int{"debug": 5, "log": 9, "info": 9, "warn": 13, "error": 17}

// maxWaitingLogs bounds the memory of the records that are on their way.
const maxWaitingLogs = 32 << 20

// PassLogs sends kept records of that size to the endpoint, without waiting. It calls lost if they do not arrive.
func (t *Tracer) PassLogs(records []*logs.Record, size int, lost func()) {
	if !t.waitingLogs.TryAcquire(int64(size)) {
		lost()
		return
	}
	go func() {
		defer t.waitingLogs.Release(int64(size))
		ctx, cancel := context.WithTimeout(context.Background(), passTimeout)
		defer cancel()
		if t.passing.Acquire(ctx, 1) != nil {
			lost()
			return
		}
		defer t.passing.Release(1)
		byWorker := map[catalog.WorkerKey][]object{}
		for _, r := range records {
			byWorker[r.Worker] = append(byWorker[r.Worker], logRecords(r)...)
		}
		var resources []object
		for worker, all := range byWorker {
			resource := pairs([]string{"service.name", worker.Name(), "service.namespace", worker.Account()})
			resources = append(resources, object{
				"resource":  object{"attributes": encode(resource)},
				"scopeLogs": []object{{"scope": object{"name": "hearth"}, "logRecords": all}},
			})
		}
		body, _ := json.Marshal(object{"resourceLogs": resources})
		if err := t.exporter.post(ctx, "logs", body); err != nil {
			otel.Handle(err)
			lost()
		}
	}()
}

// logRecords has one for the invocation, and one for each of its lines and exceptions.
func logRecords(r *logs.Record) (all []object) {
	add := func(at time.Time, level, body string, texts ...string) {
		attributes := pairs(append(texts, "faas.invocation_id", r.ID, "faas.version", r.Version, "hearth.ray", logs.RayOf(r.ID)))
		attributes = slices.DeleteFunc(attributes, func(a attribute.KeyValue) bool { return a.Value.AsString() == "" })
		if r.Status != 0 {
			attributes = append(attributes, attribute.Int("http.response.status_code", r.Status))
		}
		all = append(all, object{
			"timeUnixNano":   strconv.FormatInt(at.UnixNano(), 10),
			"severityText":   level,
			"severityNumber": severities[level],
			"body":           object{"stringValue": body},
			"attributes":     encode(attributes),
		})
	}
	if r.Outcome != "" {
		level := "info"
		if r.IsError() {
			level = "error"
		}
		add(r.Time, level, r.Title(), "hearth.event", r.Event, "hearth.outcome", r.Outcome, "http.request.method", r.Method, "url.full", r.URL)
	}
	for _, line := range r.Lines {
		add(line.Time, line.Level, line.Text)
	}
	for _, e := range r.Exceptions {
		add(r.Time, "error", e.Name+": "+e.Message, "exception.type", e.Name, "exception.message", e.Message, "exception.stacktrace", e.Stack)
	}
	return all
}
