package tails

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/hearth-workers/hearth/internal/invocation"
)

// Filter is one of `wrangler tail`'s. A field that is not set lets every trace pass.
type Filter struct {
	SamplingRate float64  `json:"sampling_rate,omitempty"`
	Outcome      []string `json:"outcome,omitempty"`
	Method       []string `json:"method,omitempty"`
	Header       *struct {
		Key   string `json:"key"`
		Query string `json:"query,omitempty"`
	} `json:"header,omitempty"`
	ClientIP []string `json:"client_ip,omitempty"`
	Query    string   `json:"query,omitempty"`
	Version  string   `json:"scriptVersion,omitempty"`
}

func (f Filter) passes(t *invocation.Trace) bool {
	var request invocation.RequestInfo
	if t.Event.Request != nil {
		request = *t.Event.Request
	}
	among := func(list []string, value string) bool {
		return len(list) == 0 || slices.ContainsFunc(list, func(item string) bool { return strings.EqualFold(item, value) })
	}
	if f.Header != nil {
		if value, ok := request.Headers[strings.ToLower(f.Header.Key)]; !ok || !strings.Contains(value, f.Header.Query) {
			return false
		}
	}
	return among(f.Outcome, t.Outcome) && among(f.Method, request.Method) && among(f.ClientIP,
		request.Headers["cf-connecting-ip"]) &&
		(f.Version == "" || f.Version == t.Version.ID) && (f.Query == "" || slices.ContainsFunc(t.Logs, f.found)) &&
		(f.SamplingRate == 0 || rand.Float64() < f.SamplingRate)
}

func (f Filter) found(log invocation.Log) bool {
	var parts []json.RawMessage
	_ = json.Unmarshal(log.Message, &parts)
	return slices.ContainsFunc(parts, func(part json.RawMessage) bool {
		text := string(part)
		_ = json.Unmarshal(part, &text)
		return strings.Contains(text, f.Query)
	})
}
