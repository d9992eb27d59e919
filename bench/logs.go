package main

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/dir"
	"github.com/hearth-workers/hearth/internal/telemetry/logs"
)

// keptLogs compares a Worker that has observability with the same one without, on one node.
func keptLogs(r *run) {
	c := newCluster(r).Grow(1)
	n := c.Nodes[0]
	const talks = `export default { fetch(request) { console.log("serving", request.url); return new Response("ok") } }`
	heading("requests a second", "without", "with logs kept", "against without")
	for _, app := range []struct{ label, name, code string }{{"Hono", "hono", hono(r)}, {"a line for each request", "talks", talks}} {
		deploy(r, n, app.name, app.code)
		c.Deploy(app.name+"-kept", app.code, "observability", map[string]bool{"enabled": true})
		rates := race(r, target{"without", "http://" + n.Listen + "/", app.name + ".localhost"},
			target{"kept", "http://" + n.Listen + "/", app.name + "-kept.localhost"})
		row(app.label, int(rates[0]), int(rates[1]), ratio(rates[1], rates[0]))
	}
	if dropped := c.Sum("logs_dropped_total."); dropped > 0 {
		r.Fatalf("%v records were dropped", dropped)
	}
	r.finish()

	lastHour := pick(r, 50_000, 500)
	var searches []func() time.Duration
	totals := []int{2 * lastHour, 20 * lastHour}
	for _, total := range totals {
		searches = append(searches, searchAmong(r, total, lastHour))
	}
	var took [2][]time.Duration
	for i := range 2 * pick(r, 15, 1) {
		took[i%2] = append(took[i%2], searches[i%2]())
	}
	heading("invocations kept", "in the last hour", "a search of that hour", "against the first row")
	for i, total := range totals {
		row(total, lastHour, median(took[i]), ratio(median(took[i]), median(took[0])))
	}
}

// searchAmong stores so many records at a steady rate, and returns a search for the oldest of the last hour.
func searchAmong(r *run, total, anHour int) func() time.Duration {
	c := newCluster(r).Grow(1)
	n := c.Nodes[0]
	deploy(r, n, "app", "export default {}")
	s, err := dir.Open(c.Store)
	testbed.Must(r, err)
	var workers []struct{ Tag string }
	testbed.Must(r, n.API.Call(context.Background(), http.MethodGet, "/accounts/{account}/workers/scripts", nil, &workers))
	// A node makes a file every 5 s.
	inAFile := max(anHour/720, 1)
	now := time.Now()
	for first := 0; first < total; first += inAFile {
		made := now.Add(-time.Duration(first) * (time.Hour / time.Duration(anHour)))
		var records []*logs.Record
		for i := first; i < first+inAFile; i++ {
			records = append(records, &logs.Record{
				Time: made, Worker: catalog.KeyOf(n.API.Account, "app"), ID: fmt.Sprintf("%016x-LOC", i), Event: "fetch", Outcome: "ok",
				Tag: workers[0].Tag, Method: http.MethodGet, URL: fmt.Sprint("https://example.com/orders/", i), Status: http.StatusOK,
				Lines: []logs.Line{{Time: made, Level: "log", Text: fmt.Sprintf("order %d is ready", i)}},
			})
		}
		key, packed := logs.NewFile(records, made)
		testbed.Must(r, store.Put(context.Background(), s, key, packed))
	}
	return func() time.Duration {
		var page logs.Page
		began := time.Now()
		path := fmt.Sprintf("/hearth/v1/accounts/{account}/workers/app/logs?search=order+%d+is", anHour*9/10)
		testbed.Must(r, n.API.Call(context.Background(), http.MethodGet, path, nil, &page))
		if len(page.Records) != 1 || page.Cursor != "" {
			r.Fatalf("the search found %d records", len(page.Records))
		}
		return time.Since(began)
	}
}
