package spans

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdk "go.opentelemetry.io/otel/sdk/trace"
)

// exporter speaks OTLP's JSON form. OpenTelemetry's own would link in all of gRPC.
type exporter struct {
	url    string
	header http.Header
}

func newExporter(endpoint string) *exporter {
	e := &exporter{strings.TrimSuffix(strings.TrimSuffix(endpoint, "/"), "/v1/traces") + "/v1/",
		http.Header{"Content-Type": {"application/json"}}}
	for pair := range strings.SplitSeq(os.Getenv("OTEL_EXPORTER_OTLP_HEADERS"), ",") {
		if name, value, ok := strings.Cut(pair, "="); ok {
			value, _ = url.PathUnescape(strings.TrimSpace(value))
			e.header.Set(strings.TrimSpace(name), value)
		}
	}
	return e
}

type object = map[string]any

func encode(attributes []attribute.KeyValue) (all []object) {
	for _, a := range attributes {
		value := object{"stringValue": a.Value.AsString()}
		if a.Value.Type() == attribute.INT64 {
			value = object{"intValue": strconv.FormatInt(a.Value.AsInt64(), 10)}
		}
		all = append(all, object{"key": a.Key, "value": value})
	}
	return all
}

func (e *exporter) ExportSpans(ctx context.Context, batch []sdk.ReadOnlySpan) error {
	if len(batch) == 0 {
		return nil
	}
	spans := make([]object, len(batch))
	for i, s := range batch {
		spans[i] = object{
			"traceId":           s.SpanContext().TraceID().String(),
			"spanId":            s.SpanContext().SpanID().String(),
			"name":              s.Name(),
			"kind":              int(s.SpanKind()),
			"startTimeUnixNano": strconv.FormatInt(s.StartTime().UnixNano(), 10),
			"endTimeUnixNano":   strconv.FormatInt(s.EndTime().UnixNano(), 10),
			"attributes":        encode(s.Attributes()),
		}
		if s.Parent().IsValid() {
			spans[i]["parentSpanId"] = s.Parent().SpanID().String()
		}
		if s.Status().Code == codes.Error {
			const failed = 2
			spans[i]["status"] = object{"code": failed, "message": s.Status().Description}
		}
	}
	body, _ := json.Marshal(object{"resourceSpans": []object{{
		"resource":   object{"attributes": encode(batch[0].Resource().Attributes())},
		"scopeSpans": []object{{"scope": object{"name": "hearth"}, "spans": spans}},
	}}})
	return e.post(ctx, "traces", body)
}

func (e *exporter) post(ctx context.Context, signal string, body []byte) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url+signal, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header = e.header
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	_ = resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s to %s", req.URL.Host, resp.Status, signal)
	}
	return nil
}

func (*exporter) Shutdown(context.Context) error { return nil }
