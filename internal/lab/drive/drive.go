// Package drive sends the traffic model to a real cluster, open loop, and
// reads the same figures from its nodes that the simulator reports.
package drive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/sim"
	"github.com/hearth-workers/hearth/internal/lab/traffic"
)

// maxInFlight bounds the open loop. A request past it counts as failed.
const maxInFlight = 4096

// Bench is one run against a cluster.
type Bench struct {
	API              client.Client
	Model            traffic.Model
	Warmup, Duration time.Duration
	// Progress is told what is being done, and the share of it that is done.
	Progress func(step string, done float64)
}

// roundsPerMillisecond is roughly how fast top-level code runs the loop in Bundle.
const roundsPerMillisecond = 650_000

// Bundle is a Worker of about the model's size and start time.
func Bundle(w traffic.Worker) []byte {
	var code bytes.Buffer
	fmt.Fprintf(&code,
		"const x = ((x) => { for (let i = 0; i < %d; i++) x = (Math.imul(x, 31) + i) & 0xffffff; return x; })(1);\n",
		int(w.Init.Seconds()*1000*roundsPerMillisecond))
	if w.HasData {
		code.WriteString("export class Data { constructor(ctx) { this.kv = ctx.storage.kv } fetch() { return new Response(`ok ${this.kv.get('x') ?? x}`) } }\n")
		code.WriteString("export default { fetch: (request, env) => env.DATA.getByName('one').fetch(request) };\n")
	} else {
		code.WriteString("export default { fetch: () => new Response(`ok ${x}`) };\n")
	}
	for i := 0; code.Len() < w.Size; i++ {
		fmt.Fprintf(&code,
			"function f%d(list, at) { const found = list.filter((item) => item.kind === %d && item.at > at); "+
				"for (const item of found) { if (item.next) return f%d(item.next, at + 1); } return found.length ? found[0].name : \"none\"; }\n",
			i, i, i/2)
	}
	return code.Bytes()
}

func (b Bench) each(ctx context.Context, step string, do func(context.Context, traffic.Worker) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(4)
	for i, w := range b.Model.Population() {
		if ctx.Err() != nil {
			break
		}
		b.Progress(step, float64(i)/float64(b.Model.Workers))
		group.Go(func() error { return do(ctx, w) })
	}
	return group.Wait()
}

type subdomain struct {
	Enabled bool
	URL     string
}

func (b Bench) subdomain(ctx context.Context, worker string) (s subdomain, err error) {
	err = b.API.Call(ctx, http.MethodGet, client.ScriptPath(worker)+"/subdomain", nil, &s)
	return s, err
}

// Deploy deploys those of the model's Workers that are not there yet.
func (b Bench) Deploy(ctx context.Context) error {
	return b.each(ctx, "deploying", func(ctx context.Context, w traffic.Worker) error {
		if s, err := b.subdomain(ctx, w.Key); err == nil && s.Enabled {
			return nil
		}
		metadata := map[string]any{"compatibility_date": "2026-12-01"}
		if w.HasData {
			metadata["bindings"] = []map[string]string{{"type": "durable_object_namespace", "name": "DATA", "class_name": "Data"}}
			metadata["migrations"] = map[string]any{"new_tag": "v1", "new_sqlite_classes": []string{"Data"}}
		}
		return b.API.Deploy(ctx, w.Key, metadata, client.File{
			Name: "index.js",
			Type: client.ESModule,
			Data: Bundle(w),
		})
	})
}

// Remove deletes the model's Workers.
func (b Bench) Remove(ctx context.Context) error {
	return b.each(ctx, "removing", func(ctx context.Context, w traffic.Worker) error {
		return b.API.Call(ctx, http.MethodDelete, client.ScriptPath(w.Key), nil, nil)
	})
}

// Nodes returns the nodes of one data center: the named one, or else the only one.
func (b Bench) Nodes(ctx context.Context, datacenter string) ([]apitypes.Node, error) {
	nodes, err := b.API.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	if datacenter != "" {
		nodes = slices.DeleteFunc(nodes, func(n apitypes.Node) bool { return n.Datacenter != datacenter })
	}
	for _, n := range nodes {
		if n.Error != "" {
			return nil, errors.New(n.Error)
		}
		if n.Datacenter != nodes[0].Datacenter {
			return nil, errors.New("the cluster has several data centers. Choose one with --datacenter")
		}
	}
	if len(nodes) == 0 {
		return nil, fmt.Errorf("no node is in the data center %q", datacenter)
	}
	return nodes, nil
}

func (b Bench) counters(ctx context.Context, datacenter string) (f traffic.Figures, err error) {
	nodes, err := b.Nodes(ctx, datacenter)
	for _, n := range nodes {
		sum := func(prefix string) (total float64) {
			for name, value := range n.Counters {
				if strings.HasPrefix(name, prefix) {
					total += value
				}
			}
			return total
		}
		f = f.Plus(1, traffic.Figures{
			Waited:     sum("start_wait_seconds_count") + sum("thaw_wait_seconds_count"),
			Wait:       sum("start_wait_seconds_sum") + sum("thaw_wait_seconds_sum"),
			ColdStarts: sum("starts_total.request"), EarlyStarts: sum("starts_total.") - sum("starts_total.request"),
			Evictions: sum("evictions_total"), Forwards: sum("forwards_total"), Refusals: sum("refusals_total."),
			Thaws: sum("thaws_total"), HopWait: sum("hop_seconds_total"),
		})
	}
	return f, err
}

// Run sends the requests, each at its time whether or not earlier ones were answered.
func (b Bench) Run(ctx context.Context, nodes []apitypes.Node) (traffic.Figures, error) {
	workers := b.Model.Population()
	first, err := b.subdomain(ctx, workers[0].Key)
	if err != nil {
		return traffic.Figures{}, err
	}
	_, suffix, _ := strings.Cut(first.URL, workers[0].Key)
	transport := &http.Transport{MaxIdleConnsPerHost: maxInFlight}
	defer transport.CloseIdleConnections()

	var before *traffic.Figures
	var sent, failed atomic.Int64
	var requests sync.WaitGroup
	defer requests.Wait()
	slots := make(chan struct{}, maxInFlight)
	began := time.Now()
	for r := range b.Model.Requests(b.Warmup+b.Duration, 0) {
		select {
		case <-time.After(time.Until(began.Add(r.At))):
		case <-ctx.Done():
			return traffic.Figures{}, ctx.Err()
		}
		b.Progress("sending", float64(r.At)/float64(b.Warmup+b.Duration))
		if r.At >= b.Warmup && before == nil {
			paused := time.Now()
			counters, err := b.counters(ctx, nodes[0].Datacenter)
			if err != nil {
				return counters, err
			}
			before = &counters
			began = began.Add(time.Since(paused))
		}
		count := func(ok bool) {
			if r.At >= b.Warmup {
				sent.Add(1)
				if !ok {
					failed.Add(1)
				}
			}
		}
		select {
		case slots <- struct{}{}:
			requests.Go(func() {
				count(get(ctx, transport, nodes[r.Entry%uint32(len(nodes))].Visitors, workers[r.Worker].Key+suffix))
				<-slots
			})
		default:
			count(false)
		}
	}
	requests.Wait()
	after, err := b.counters(ctx, nodes[0].Datacenter)
	if before == nil {
		return traffic.Figures{}, errors.New("no request fell within --duration. Raise it, or --rate")
	}
	figures := after.Plus(-1, *before)
	figures.Requests = float64(sent.Load())
	figures.Failed = float64(failed.Load())
	return figures, err
}

func get(ctx context.Context, transport *http.Transport, address, host string) bool {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	req := &http.Request{
		Method: http.MethodGet,
		URL:    &url.URL{Scheme: "http", Host: address, Path: "/"},
		Host:   host,
		Header: http.Header{},
	}
	resp, err := transport.RoundTrip(req.WithContext(ctx))
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return err == nil && resp.StatusCode == http.StatusOK
}

// Predict simulates the same requests on nodes of the same names and sizes, starting empty.
func (b Bench) Predict(ctx context.Context, nodes []apitypes.Node) (traffic.Figures, error) {
	setup := sim.Setup{RequestCPU: 100 * time.Microsecond, Hop: sim.DefaultHop, StoreTrip: sim.DefaultStoreTrip, Warmup: b.Warmup, Duration: b.Duration}
	for _, n := range nodes {
		setup.Nodes = append(setup.Nodes, sim.Node{
			Name: n.Name, Weight: n.Weight, Memory: n.Memory, Cores: n.Cores, Freezer: n.Freezer,
		})
	}
	setup.UseModel(b.Model)
	for i := range setup.Workers {
		setup.Workers[i].Key = b.API.Account + "/" + setup.Workers[i].Key
	}
	result, err := sim.Run(ctx, nodes[0].Policy, setup, func(float64) {})
	return result.Figures, err
}
