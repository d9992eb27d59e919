package workerd

import "github.com/hearth-workers/hearth/internal/runtime/workerd/schema"

// traceBatchDelay is how long workerd gathers spans before it sends them. An instance that ends loses those.
const traceBatchDelay = 250 // ms

func tracing(rate float64) func(schema.TracingOptions) error {
	return func(t schema.TracingOptions) error {
		t.SetProtocol(schema.TracingOptions_Protocol_httpJson)
		t.SetSampleRatio(rate)
		t.SetBatchDelay(traceBatchDelay)
		t.SetExportLogs(false)
		return setStruct(t.NewOtlp, to(ViaTraces))
	}
}

// IsOwnSpan reports whether a span's attribute shows it to be for one of the node's questions, not for the Worker.
func IsOwnSpan(attribute, value string) bool {
	return attribute == "cloudflare.entrypoint" && value == controlEntrypoint
}
