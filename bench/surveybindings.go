package main

// This file has the survey's rows for a Worker's bindings.

import (
	_ "embed"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

//go:embed survey.js
var surveyCode string

// surveyConfig serves both Hearth and plain workerd. It takes the date, and the IDs of a namespace and a database.
const surveyConfig = `{
	"name": "survey", "main": "index.js", "no_bundle": true, "compatibility_date": %q,
	"kv_namespaces": [{"binding": "KV", "id": %q}],
	"d1_databases": [{"binding": "D1", "database_name": "survey", "database_id": %q}],
	"r2_buckets": [{"binding": "R2", "bucket_name": "survey"}],
	"durable_objects": {"bindings": [{"name": "THINGS", "class_name": "Thing"}]},
	"migrations": [{"tag": "v1", "new_sqlite_classes": ["Thing"]}],
	"queues": {
		"producers": [{"binding": "QUEUE", "queue": "survey"}],
		"consumers": [{"queue": "survey", "max_batch_size": 10, "max_batch_timeout": 1}]
	},
	"workflows": [{"binding": "FLOW", "name": "survey", "class_name": "Flow"}],
	"ratelimits": [{"name": "LIMIT", "namespace_id": "1", "simple": {"limit": 100, "period": 10}}],
	"assets": {"binding": "ASSETS", "directory": "public"}
}`

const (
	surveyHost = "survey.localhost"
	usualAsset = 50_000
)

// deployWorker makes the survey's project, deploys it with wrangler, and gives it data.
func (s *surveyor) deployWorker() {
	s.namespace = s.cluster.Create("storage/kv/namespaces", "title", "survey")
	var database struct{ UUID string }
	s.call(http.MethodPost, "d1/database", map[string]string{"name": "survey"}, &database)
	s.database = database.UUID
	s.cluster.Create("r2/buckets", "name", "survey")
	s.cluster.Create("queues", "queue_name", "survey")
	s.project = testbed.WriteFiles(s, s.TempDir(),
		"index.js", surveyCode,
		"wrangler.json", fmt.Sprintf(surveyConfig, testbed.Date, s.namespace, s.database),
		fmt.Sprint("public/", usualAsset, ".bin"), s.text(usualAsset),
		fmt.Sprint("public/", 10*usualAsset, ".bin"), s.text(10*usualAsset),
	)
	testbed.Wrangler(s, s.node.API, s.project).Run("deploy")
	s.operation(s.node.Listen, "fill")(1)
}

// startPeer runs the project in plain workerd, as a cluster on the same S3 server, and returns its address.
func (s *surveyor) startPeer() string {
	address := testbed.Address()
	cmd := exec.Command(testbed.Workerd(s), "serve", "--experimental", "wrangler.json",
		"--socket-addr", "http="+address, "--cluster-addr", testbed.Address(), "--data-dir", s.TempDir())
	cmd.Dir = s.project
	cmd.Env = slices.Concat(os.Environ(), s.s3.Env, []string{
		"AWS_REGION=us-east-1", "WORKERD_CLUSTER_BUCKET=s3://hearth/plain", "WORKERD_CLUSTER_KEY=" + strings.Repeat("k", 32),
	})
	peer := testbed.Start(s, cmd)
	testbed.Eventually(s, "workerd listens", func() bool { return peer.Ended() || testbed.Listening(address) })
	s.operation(address, "fill")(1)
	return address
}

// operation is one of those in survey.js. It connects when it is first used, as workerd closes an idle connection.
func (s *surveyor) operation(address, name string) job {
	visitor := sync.OnceValue(func() caller { return connect(s.run, address) })
	return func(size int) time.Duration {
		return visitor().get(surveyHost, fmt.Sprint("/", name, "/", size, "/", s.seed))
	}
}

func (s *surveyor) bindings() (rows []surveyed) {
	peer := s.startPeer()
	for _, item := range []struct {
		feature, operation string
		usual              int
		unit               string
		// after is an operation that stores what this one reads.
		after string
	}{
		{"KV: put", "kv-put", 10_000, inBytes, ""},
		{"KV: get again", "kv-get", 10_000, inBytes, "kv-put"},
		{"KV: get of absent keys", "kv-get-new", 10, "keys", ""},
		{"KV: list", "kv-list", 100, "keys", ""},
		{"D1: select", "d1-select", 100, "rows", ""},
		{"D1: a batch of inserts", "d1-insert", 10, "rows", ""},
		{"R2: put", "r2-put", 500_000, inBytes, ""},
		{"R2: get", "r2-get", 500_000, inBytes, "r2-put"},
		{"R2: list", "r2-list", 100, "objects", ""},
		{"R2: list, with `include`", "r2-include", 10, "objects", ""},
		{"an object: call", "object-call", 1000, inBytes, ""},
		{"an object: write", "object-write", 10, "keys", ""},
		{"a queue: send and consume", "queue", 10, "messages", ""},
		{"a Workflow: run", "workflow", 5, "steps", ""},
		{"the cache: put", "cache-put", 50_000, inBytes, ""},
		{"the cache: match", "cache-match", 50_000, inBytes, "cache-put"},
		{"static files: fetch", "asset", usualAsset, inBytes, ""},
		{"a rate limit, at its home", "limit", 1, "call", ""},
	} {
		for _, address := range []string{s.node.Listen, peer} {
			if item.after != "" {
				s.operation(address, item.after)(item.usual)
				s.operation(address, item.after)(10 * item.usual)
			}
		}
		rows = append(rows, surveyed{item.feature, item.unit, item.usual, s.operation(s.node.Listen, item.operation), s.operation(peer, item.operation)})
	}
	return rows
}
