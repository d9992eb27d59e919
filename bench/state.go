package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
	"github.com/hearth-workers/hearth/internal/node/bytesize"
)

// counterCode writes to one of as many objects as the path says, in turn.
const counterCode = `import { DurableObject } from "cloudflare:workers";
	export class Counter extends DurableObject {
		add() { const n = (this.ctx.storage.kv.get("n") ?? 0) + 1; this.ctx.storage.kv.put("n", n); return n }
	}
	let turn = 0;
	export default { fetch: async (request, env) => new Response(await env.COUNTERS.getByName("o" + turn++ % Number(request.url.split("/").pop() || 1)).add()) }`

func deployCounter(c *testbed.Cluster) { deployCounterAs(c, "counter") }

func deployCounterAs(c *testbed.Cluster, name string) {
	c.Deploy(name, counterCode, "migrations", map[string]any{
		"new_tag":            "v1",
		"new_sqlite_classes": []string{"Counter"},
	},
		"bindings", []map[string]string{{"type": "durable_object_namespace", "name": "COUNTERS", "class_name": "Counter"}})
}

// objectLoad is a row of objectWrites.
type objectLoad struct {
	label            string
	clients, objects int
}

// objectWrites has Hearth and a plain workerd in cluster mode write to one S3 server.
func objectWrites(r *run) {
	s3 := testbed.StartS3(r)
	heading("writes a second", "workerd on the S3 server", "Hearth", "against workerd")
	compareWrites(r, newCluster(r, "--cores", "1").On(s3), "http://"+s3.Endpoint(),
		objectLoad{"one client", 1, 1}, objectLoad{"32 clients, one object", 32, 1}, objectLoad{"32 clients, 32 objects", 32, 32})
	if r.short {
		return
	}
	s3 = testbed.StartS3(r)
	// Both go without TLS, as workerd would not trust the far way's certificate.
	far := httptest.NewServer(s3.Far(r, "127.0.0.1"))
	r.Cleanup(far.Close)
	c := newCluster(r, "--cores", "1").On(s3)
	c.Env = append(c.Env, "AWS_ENDPOINT_URL="+far.URL)
	compareWrites(r, c, far.URL, objectLoad{"far S3: one client", 1, 1}, objectLoad{"far S3: 32 clients, 32 objects", 32, 32})
}

// plainCounter starts workerd in cluster mode on an S3 server, and returns its address.
func plainCounter(r *run, endpoint string) string {
	front := testbed.Address()
	plainWorkerd(r, compileConfig(r, counterCode, `
		services = [(name = "disk", disk = (path = "`+r.TempDir()+`", writable = true)), (name = "main", worker = (
			modules = [(name = "index.js", esModule = embed "index.js")], compatibilityDate = "`+testbed.Date+`",
			bindings = [(name = "COUNTERS", durableObjectNamespace = "Counter")],
			durableObjectNamespaces = [(className = "Counter", uniqueKey = "counter", enableSql = true)], durableObjectStorage = (localDisk = "disk")))],
		sockets = [(name = "http", http = (), service = "main")],
		cluster = (bucket = "s3://hearth/plain", address = "127.0.0.1:0", key = "`+strings.Repeat("k", 32)+`", bucketOptions = [
			"aws_endpoint=`+endpoint+`", "aws_region=us-east-1", "aws_access_key_id=test", "aws_secret_access_key=test-secret"])`),
		"tcp", front, "--experimental")
	return front
}

// compareWrites takes a cluster with no node yet, and the address of its S3 server.
func compareWrites(r *run, c *testbed.Cluster, endpoint string, loads ...objectLoad) {
	front := plainCounter(r, endpoint)
	deployCounter(c.Grow(1))
	for _, address := range []string{front, c.Nodes[0].Listen} {
		first := connect(r, address)
		for range 32 {
			first.get("counter.localhost", "/32")
		}
	}
	for _, load := range loads {
		path := fmt.Sprint("/", load.objects)
		rates := raceWith(r, load.clients, target{"workerd", "http://" + front + path, "counter.localhost"},
			target{"Hearth", "http://" + c.Nodes[0].Listen + path, "counter.localhost"})
		row(load.label, int(rates[0]), int(rates[1]), ratio(rates[1], rates[0]))
	}
}

// takeover times how long an object is away, on machines of their own with a far S3 server.
func takeover(r *run) {
	network := testbed.NewNetwork(r)
	c := newCluster(r)
	machines := map[*testbed.Node]*testbed.Machine{}
	for range 3 {
		m := network.Add(c)
		machines[m.Start()] = m
	}
	deployCounter(c)
	heading("from the death until a write is acknowledged", "median", "longest")
	for _, death := range []struct {
		of   string
		kill func(*testbed.Machine)
	}{
		{"`kill -9` of the object's process", func(m *testbed.Machine) {
			testbed.Must(r, syscall.Kill(c.HostPIDs("counter")[m.Name][0], syscall.SIGKILL))
		}},
		{"`kill -9` of its node", func(m *testbed.Machine) { m.Kill() }},
		{"its machine falls silent", (*testbed.Machine).DieSilently},
	} {
		var took []time.Duration
		for range pick(r, 9, 1) {
			// Only the home has a host, so that the time includes the start of another.
			killHosts(c)
			at := machines[home(c, "counter")]
			entry := c.Others(at.Node)[0]
			time.Sleep(time.Second + rand.N(time.Second))
			began := time.Now()
			death.kill(at)
			// One request is sent just after the death. If it fails, so is the next.
			testbed.Eventually(r, "the object answers", func() bool { return entry.Get("counter/1").Status == http.StatusOK })
			took = append(took, time.Since(began))
			if at.Ended() {
				at.Mend()
				at.Start()
			}
		}
		row(death.of, median(took), slices.Max(took))
	}
}

// killHosts ends the counter's hosts, and waits until the nodes know that.
func killHosts(c *testbed.Cluster) {
	for _, pids := range c.HostPIDs("counter") {
		for _, pid := range pids {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
	testbed.Eventually(c.T, "the hosts have ended", func() bool { return c.Hosts("counter") == 0 })
}

// largeObject passes random bytes into R2 and out again.
func largeObject(r *run) {
	size := pick[int64](r, 2<<30, 20<<20)
	heading("store", "object", "in", "out", "node's peak memory")
	for _, name := range []string{"a directory", "SeaweedFS"}[:pick(r, 2, 1)] {
		c := newCluster(r)
		if name == "SeaweedFS" {
			c.On(testbed.StartS3(r))
		}
		n := c.Grow(1).Nodes[0]
		testbed.Must(r,
			n.API.Call(context.Background(), http.MethodPost, "/accounts/{account}/r2/buckets",
				map[string]string{"name": "bucket"}, nil))
		c.Deploy("files",
			`export default { fetch: async (request, env) => new Response(request.body ? (await env.R2.put("file", request.body)).size : (await env.R2.get("file")).body) }`,
			"bindings", []map[string]string{{"type": "r2_bucket", "name": "R2", "bucket_name": "bucket"}})
		sent := sha256.New()
		received := sha256.New()
		put := n.Request(http.MethodPut, "files", io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), size), sent))
		put.ContentLength = size
		began := time.Now()
		testbed.Contains(r, testbed.Send(http.DefaultClient, put), fmt.Sprintf("200 \"%d\"", size))
		in := time.Since(began)
		resp, err := http.DefaultClient.Do(n.Request(http.MethodGet, "files", nil))
		testbed.Must(r, err)
		_, err = io.Copy(received, resp.Body)
		testbed.Must(r, errors.Join(err, resp.Body.Close()))
		if !slices.Equal(sent.Sum(nil), received.Sum(nil)) {
			r.Fatalf("other bytes came out than went in")
		}
		row(name, bytesize.Size(size), in, time.Since(began)-in, peak(r, n))
	}
}
