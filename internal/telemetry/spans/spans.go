// Package spans sends OpenTelemetry traces. A span's parent travels as a W3C traceparent.
package spans

import (
	"context"
	"net/http"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/sync/semaphore"
)

// Header is the one of the standard.
const Header = "Traceparent"

// Tracer makes spans. The nil Tracer makes nil spans, which do nothing.
type Tracer struct {
	provider *sdk.TracerProvider
	tracer   trace.Tracer
	exporter *exporter
	// passing has a slot for each batch of a Worker's spans that is on its way.
	passing *semaphore.Weighted
	// waitingLogs counts the bytes of kept logs that are on their way.
	waitingLogs *semaphore.Weighted
}

// New returns a Tracer that posts a share of all traces to an OTLP/HTTP endpoint, or nil without one.
// The share goes by a trace's ID, so all nodes agree and a visitor's flag does not count.
func New(endpoint string, share float64, attributes ...string) *Tracer {
	if endpoint == "" {
		return nil
	}
	exporter := newExporter(endpoint)
	provider := sdk.NewTracerProvider(
		sdk.WithBatcher(exporter), sdk.WithSampler(sdk.TraceIDRatioBased(share)),
		sdk.WithResource(resource.NewSchemaless(pairs(attributes)...)))
	return &Tracer{provider, provider.Tracer("hearth"), exporter, semaphore.NewWeighted(maxPassing), semaphore.NewWeighted(maxWaitingLogs)}
}

func pairs(texts []string) (all []attribute.KeyValue) {
	for i := 0; i < len(texts); i += 2 {
		all = append(all, attribute.String(texts[i], texts[i+1]))
	}
	return all
}

// Close sends what is left.
func (t *Tracer) Close(ctx context.Context) {
	if t != nil {
		_ = t.provider.Shutdown(ctx)
		_ = t.waitingLogs.Acquire(ctx, maxWaitingLogs)
		_ = t.passing.Acquire(ctx, maxPassing)
	}
}

// Span is one that has begun.
type Span struct {
	trace.Span
	// Parent is the traceparent for its children.
	Parent string
}

// Start begins a span below a traceparent, which may be empty or malformed.
func (t *Tracer) Start(parent, name string, kind trace.SpanKind) *Span {
	if t == nil {
		return nil
	}
	carrier := propagation.MapCarrier{"traceparent": parent}
	ctx, span := t.tracer.Start(propagation.TraceContext{}.Extract(context.Background(), carrier), name,
		trace.WithSpanKind(kind))
	propagation.TraceContext{}.Inject(ctx, carrier)
	return &Span{span, carrier["traceparent"]}
}

// Finish ends the span with an HTTP status, if there is one, and pairs of a name and a value.
func (s *Span) Finish(status int, err error, attributes ...string) {
	s.SetAttributes(pairs(attributes)...)
	if status != 0 {
		s.SetAttributes(attribute.Int("http.response.status_code", status))
	}
	if err != nil {
		s.SetStatus(codes.Error, err.Error())
	} else if status >= http.StatusInternalServerError {
		s.SetStatus(codes.Error, "")
	}
	s.End()
}
