package tails

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/catalog/catalogtest"
	"github.com/hearth-workers/hearth/internal/cluster/peer"
	"github.com/hearth-workers/hearth/internal/homes"
	"github.com/hearth-workers/hearth/internal/httpx/relay"
	"github.com/hearth-workers/hearth/internal/invocation"
)

func TestAFlowIsDeliveredOnceWithAStandInForWhatWasLost(t *testing.T) {
	for name, test := range map[string]struct {
		child    invocation.ChildState
		arrives  bool
		want     string
		wantWait time.Duration
	}{
		"whole":                      {invocation.Ran, true, "caller:ok callee:ok", 0},
		"the callee's node was lost": {invocation.Lost, false, "caller:ok! callee:unknown!", waitForFailed},
		"it died after its answer":   {invocation.Ran, false, "caller:ok! callee:unknown!", waitForRunning},
		"the callee never ran":       {invocation.Refused, false, "caller:ok", waitForFailed},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var network peer.MemoryNetwork
				defer network.Close()
				config := Config{Catalog: catalogtest.New(t).Catalog, Cluster: network.Add(peer.Info{Name: "a", Weight: 1}), Metrics: prometheus.NewRegistry()}
				config.Homes = homes.New(config.Cluster, config.Catalog, config.Metrics)
				tails := New(config)
				defer tails.Close(t.Context())
				delivered := make(chan string, 2)
				tails.Start(func(_ context.Context, _ catalog.WorkerKey, _ invocation.Context, body []byte) error {
					delivered <- summarize(body)
					return nil
				})

				request := &relay.Request{Method: "GET", Target: "/"}
				first := invocation.Root("account/caller")
				trace := tails.Begin(&catalog.Worker{Key: "account/caller", Tails: []string{"tail"}}, "", &first, request, "http", "")
				next, _ := first.Service(invocation.Entry{})
				next.Span = "child"
				trace.Children = []invocation.Child{{Span: next.Span, Script: "callee", Tails: 1, State: test.child}}
				if test.arrives {
					tails.Report("account/callee", &next, tails.Begin(&catalog.Worker{Key: "account/callee"}, "", &next, request, "http", ""))
				}
				began := time.Now()
				tails.Report("account/caller", &first, trace)
				if got := <-delivered; got != test.want || time.Since(began) != test.wantWait {
					t.Errorf("got %q after %v", got, time.Since(began))
				}
				time.Sleep(2 * waitForFirst)
				if len(delivered) > 0 || tails.heldBytes.Load() != 0 {
					t.Errorf("%d more deliveries, and %d bytes are held", len(delivered), tails.heldBytes.Load())
				}
			})
		})
	}
}

// summarize marks a trace that is incomplete with "!".
func summarize(body []byte) string {
	var traces []invocation.Trace
	_ = json.Unmarshal(body, &traces)
	var words []string
	for _, trace := range traces {
		words = append(words, trace.Script+":"+trace.Outcome+map[bool]string{true: "!"}[trace.Incomplete])
	}
	return strings.Join(words, " ")
}

func TestWhatLooksLikeASecretIsRedacted(t *testing.T) {
	const plain = "/a-long-path-with-only-plain-words"
	safe := redact(describe(&relay.Request{
		Host:   "app",
		Target: plain + "/0123456789abcdef0123456789abcdef?key=AbCdEfGhIjKlMnOpQrS12",
		Header: http.Header{"Cookie": {"a"}, "X-Api-Key": {"b"}, "Accept": {"c"}, "Hearth-Ticket": {"d"}},
	}, "https", ""))
	want := map[string]string{"cookie": redacted, "x-api-key": redacted, "accept": "c"}
	if safe.URL != "https://app"+plain+"/REDACTED?key=REDACTED" || !maps.Equal(safe.Headers, want) {
		t.Errorf("got %+v", safe)
	}
}

func TestEachPartOfAFilterMustMatch(t *testing.T) {
	trace := &invocation.Trace{Outcome: invocation.OK, Logs: []invocation.Log{{Message: []byte(`["a \"quoted\" line"]`)}}}
	trace.Event.Request = &invocation.RequestInfo{Method: "GET", Headers: map[string]string{"x-user": "ann"}}
	for text, want := range map[string]bool{
		`{}`: true,
		`{"method": ["get"], "query": "\"quoted\""}`:    true,
		`{"method": ["get"], "outcome": ["exception"]}`: false,
		`{"header": {"key": "X-User", "query": "an"}}`:  true,
		`{"header": {"key": "X-Other"}}`:                false,
		`{"client_ip": ["192.0.2.1"]}`:                  false,
	} {
		var filter Filter
		if err := json.Unmarshal([]byte(text), &filter); err != nil || filter.passes(trace) != want {
			t.Errorf("%s: want %t (%v)", text, want, err)
		}
	}
}
