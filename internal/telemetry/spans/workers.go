package spans

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"go.opentelemetry.io/otel"
)

const (
	// maxPassing bounds the batches of Workers' spans that wait for the endpoint. Any more are dropped.
	maxPassing  = 32
	passTimeout = 10 * time.Second
)

// batch is OTLP's JSON form, as far as PassOn reads it.
type batch struct {
	Resources []resourceSpans `json:"resourceSpans"`
}

type resourceSpans struct {
	Resource any `json:"resource"`
	Scopes   []struct {
		Scope json.RawMessage   `json:"scope,omitempty"`
		Spans []json.RawMessage `json:"spans"`
	} `json:"scopeSpans"`
}

// hasAttribute reports whether a span has a text attribute that passes a test.
func hasAttribute(span json.RawMessage, test func(attribute, value string) bool) bool {
	var read struct {
		Attributes []struct {
			Key   string
			Value struct{ StringValue string }
		}
	}
	_ = json.Unmarshal(span, &read)
	for _, a := range read.Attributes {
		if test(a.Key, a.Value.StringValue) {
			return true
		}
	}
	return false
}

// PassOn sends a batch that an instance made to the endpoint, without waiting. It leaves out the spans
// that have an attribute which drop picks. The node says whose they are, by pairs of a name and a value.
func (t *Tracer) PassOn(encoded []byte, drop func(attribute, value string) bool, resource ...string) {
	var b batch
	if t == nil || json.Unmarshal(encoded, &b) != nil {
		return
	}
	kept := 0
	for i := range b.Resources {
		r := &b.Resources[i]
		r.Resource = object{"attributes": encode(pairs(resource))}
		for j, scope := range r.Scopes {
			r.Scopes[j].Spans = slices.DeleteFunc(scope.Spans, func(span json.RawMessage) bool { return hasAttribute(span, drop) })
			kept += len(r.Scopes[j].Spans)
		}
	}
	if kept == 0 || !t.passing.TryAcquire(1) {
		return
	}
	go func() {
		defer t.passing.Release(1)
		ctx, cancel := context.WithTimeout(context.Background(), passTimeout)
		defer cancel()
		body, _ := json.Marshal(b)
		if err := t.exporter.post(ctx, "traces", body); err != nil {
			otel.Handle(err)
		}
	}()
}
