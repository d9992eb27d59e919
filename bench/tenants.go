package main

import (
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/control/apitypes"
	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// computing is the source of a function that takes about a millisecond for each unit.
const computing = `const compute = (units) => { let x = 1; for (let i = 0; i < units * 400000; i++) x = (x * 31 + i) | 0; return new Response("" + x) };`

func newAccount(r *run, n *testbed.Node, name string) client.Client {
	var made apitypes.NewToken
	testbed.Must(r, n.API.Call(r.Context(), http.MethodPost, "/hearth/v1/accounts", map[string]string{"name": name}, &made))
	return client.Client{BaseURL: n.API.BaseURL, Token: made.Secret, Account: made.Account}
}

// whileBusy keeps a client at each of a tenant's first Workers while measure runs, and returns their requests a second.
func whileBusy(r *run, n *testbed.Node, workers int, path string, measure func()) float64 {
	ctx, stop := context.WithCancel(r.Context())
	var clients sync.WaitGroup
	var served atomic.Int64
	for i := range workers {
		clients.Go(func() {
			for to := connect(r, n.Listen); ctx.Err() == nil; served.Add(1) {
				to.get(fmt.Sprint("w", i, ".busy.localhost"), path)
			}
		})
	}
	time.Sleep(pick(r, time.Second, 100*time.Millisecond))
	began := time.Now()
	before := served.Load()
	measure()
	rate := float64(served.Load()-before) / time.Since(began).Seconds()
	stop()
	clients.Wait()
	return rate
}

// fairShares times one tenant's requests beside another's busy Workers.
func fairShares(r *run) {
	const few, many = 2, 24
	n := newCluster(r, "--cores", "2").Grow(1).Nodes[0]
	busy := newAccount(r, n, "busy")
	const busyCode = `import { DurableObject } from "cloudflare:workers";` + computing + `
		export class Busy extends DurableObject { fetch() { return compute(10) } }
		export default { fetch: (request, env) => request.url.endsWith("/object") ? env.BUSY.getByName("one").fetch(request) : compute(10) }`
	for i := range many {
		metadata := testbed.Metadata(
			"bindings", []map[string]string{{"type": "durable_object_namespace", "name": "BUSY", "class_name": "Busy"}},
			"migrations", map[string]any{"new_tag": "v1", "new_sqlite_classes": []string{"Busy"}})
		testbed.Must(r, busy.Deploy(r.Context(), fmt.Sprint("w", i), metadata, testbed.Module(busyCode)))
	}
	span := pick(r, 3*time.Second, 200*time.Millisecond)
	paths := map[string]string{"handlers": "/", "objects": "/object"}
	kinds := []string{"handlers", "objects"}
	rounds := pick(r, 3, 1)
	alone := map[string][]float64{}
	for range rounds {
		for _, kind := range kinds {
			alone[kind] = append(alone[kind], whileBusy(r, n, many, paths[kind], func() { time.Sleep(span) }))
		}
	}

	testbed.Must(r, newAccount(r, n, "other").Deploy(r.Context(), "app", testbed.Metadata(), testbed.Module(computing+`export default { fetch: () => compute(2) }`)))
	other := connect(r, n.Listen)
	heading("the busy tenant computes in", "the other's median beside 2", "beside 24", "against beside 2", "requests/s of 24, alone on the node", "beside the other", "against alone")
	for _, kind := range kinds {
		took := map[int][]time.Duration{}
		var shared []float64
		for range rounds {
			for _, workers := range []int{few, many} {
				rate := whileBusy(r, n, workers, paths[kind], func() {
					for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(time.Duration(rand.N(40)) * time.Millisecond) {
						took[workers] = append(took[workers], other.get("app.other.localhost", "/"))
					}
				})
				if workers == many {
					shared = append(shared, rate)
				}
			}
		}
		row(kind, median(took[few]), median(took[many]), ratio(median(took[many]), median(took[few])),
			fmt.Sprintf("%.0f", median(alone[kind])), fmt.Sprintf("%.0f", median(shared)), ratio(median(shared), median(alone[kind])))
	}
}

// saas is a node whose zone has custom hostnames.
type saas struct {
	*testbed.Node
	zone  struct{ ID string }
	count atomic.Int64
}

func customerName(i int64) string { return fmt.Sprintf("shop-%d.customers.test", i) }

// add returns the time of the call.
func (s *saas) add(r *run) time.Duration {
	i := s.count.Add(1) - 1
	body := map[string]any{
		"hostname":        customerName(i),
		"ssl":             map[string]string{"method": "http", "type": "dv"},
		"custom_metadata": map[string]string{"customer": fmt.Sprint("customer-", i)},
	}
	began := time.Now()
	testbed.Must(r, s.API.Call(r.Context(), http.MethodPost, "/zones/"+s.zone.ID+"/custom_hostnames", body, nil))
	return time.Since(began)
}

// fill adds hostnames with eight clients, and waits until all are active.
func (s *saas) fill(r *run, count int) {
	var adds errgroup.Group
	adds.SetLimit(8)
	for range count {
		adds.Go(func() error {
			s.add(r)
			return nil
		})
	}
	_ = adds.Wait()
	testbed.EventuallyWithin(r, 10*time.Minute, "all hostnames are active", func() bool {
		time.Sleep(time.Second)
		var pending []struct{}
		testbed.Must(r, s.API.Call(r.Context(), http.MethodGet, "/zones/"+s.zone.ID+"/custom_hostnames?hostname_status=pending", nil, &pending))
		return len(pending) == 0
	})
}

func sizeOfFolder(r *run, folder string) (total int64) {
	testbed.Must(r, filepath.WalkDir(folder, func(_ string, entry fs.DirEntry, err error) error {
		if info, infoErr := entry.Info(); err == nil && infoErr == nil && !entry.IsDir() {
			total += info.Size()
		}
		return nil
	}))
	return total
}

// customHostnames compares a node that has a hundred with one that has very many.
func customHostnames(r *run) {
	dns := testbed.StartDNS(r, "*.customers CNAME in.saas.test.", "in.saas A 127.0.0.1")
	counts := []int{100, pick(r, 100_000, 300)}
	var nodes []*saas
	var grown int64
	for _, count := range counts {
		c := newCluster(r, "--dns-resolver", dns.Address).Grow(1)
		s := &saas{Node: c.Nodes[0]}
		c.Deploy("dispatcher", `export default { fetch: (request) => new Response(request.cf.hostMetadata.customer) }`)
		testbed.Must(r, s.API.Call(r.Context(), http.MethodPost, "/zones", map[string]string{"name": "saas.test"}, &s.zone))
		testbed.Must(r, s.API.Call(r.Context(), http.MethodPost, "/zones/"+s.zone.ID+"/workers/routes", map[string]string{"pattern": "*/*", "script": "dispatcher"}, nil))
		before := sizeOfFolder(r, c.Store)
		s.fill(r, count)
		grown = (sizeOfFolder(r, c.Store) - before) / int64(count)
		s.Expect(customerName(0), "customer-0")
		nodes = append(nodes, s)
	}
	var serves, adds []func() time.Duration
	for i, s := range nodes {
		to := connect(r, s.Listen)
		serves = append(serves, func() time.Duration { return to.get(customerName(rand.N(int64(counts[i]))), "/") })
		adds = append(adds, func() time.Duration { return s.add(r) })
	}
	serving := latencies(r, serves...)
	adding := latenciesOf(pick(r, 4, 1), adds...)
	heading("median", fmt.Sprint("with ", counts[0], " hostnames"), fmt.Sprint("with ", counts[1]), "ratio")
	row("serving any one", serving[0], serving[1], ratio(serving[1], serving[0]))
	row("adding one", adding[0], adding[1], ratio(adding[1], adding[0]))
	row("bytes of the store for each", "", grown, "")
	row("the node's private memory, MB", testbed.PrivateMemory(nodes[0].PID())/1e6, testbed.PrivateMemory(nodes[1].PID())/1e6, "")
}
