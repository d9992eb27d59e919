package main

// This file has the survey's rows for the API, wrangler and the hearth commands. None has a peer.

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// call takes a path below the account's.
func (s *surveyor) call(method, path string, in, out any) time.Duration {
	return timeOf(func() { testbed.Must(s, s.node.API.Call(s.Context(), method, "/accounts/{account}/"+path, in, out)) })
}

func (s *surveyor) expect(what string, got, want int) {
	if got != want {
		s.Fatalf("%s: got %d, want %d", what, got, want)
	}
}

// many returns a new item for each unit.
func many[T any](count int, item func() T) []T {
	items := make([]T, count)
	for i := range items {
		items[i] = item()
	}
	return items
}

// code returns a Worker of about a size.
func (s *surveyor) code(size int) string {
	lines := many(size/100, func() string { return fmt.Sprintf("function f%s(a) { return a + %q }\n", s.text(12), s.text(50)) })
	return strings.Join(lines, "") + `export default { fetch: () => new Response("ok") }`
}

func (s *surveyor) pairs(count int) []map[string]string {
	return many(count, func() map[string]string { return map[string]string{"key": "bulk/" + s.text(20), "value": s.text(100)} })
}

func (s *surveyor) api() []surveyed {
	namespace := "storage/kv/namespaces/" + s.namespace
	var queue struct {
		ID string `json:"queue_id"`
	}
	s.call(http.MethodPost, "queues", map[string]string{"queue_name": "unread"}, &queue)
	return []surveyed{
		{feature: "a Worker: upload", unit: inBytes, usual: 200_000, hearth: func(size int) time.Duration {
			code := s.code(size)
			return timeOf(func() { deploy(s.run, s.node, "uploaded", code) })
		}},
		{feature: "KV: bulk put", unit: "keys", usual: 1000, hearth: func(count int) time.Duration {
			return s.call(http.MethodPut, namespace+"/bulk", s.pairs(count), nil)
		}},
		{feature: "KV: bulk delete", unit: "keys", usual: 1000, hearth: func(count int) time.Duration {
			pairs := s.pairs(count)
			s.call(http.MethodPut, namespace+"/bulk", pairs, nil)
			var keys []string
			for _, pair := range pairs {
				keys = append(keys, pair["key"])
			}
			return s.call(http.MethodPost, namespace+"/bulk/delete", keys, nil)
		}},
		{feature: "KV: list", unit: "keys", usual: 100, hearth: func(count int) time.Duration {
			var keys []struct{}
			defer func() { s.expect("listed keys", len(keys), count) }()
			return s.call(http.MethodGet, fmt.Sprint(namespace, "/keys?limit=", count), nil, &keys)
		}},
		{feature: "D1: select", unit: "rows", usual: 100, hearth: func(count int) time.Duration {
			var answers [1]struct{ Results []struct{} }
			defer func() { s.expect("selected rows", len(answers[0].Results), count) }()
			return s.call(http.MethodPost, "d1/database/"+s.database+"/query", map[string]string{"sql": fmt.Sprint("SELECT * FROM notes LIMIT ", count)}, &answers)
		}},
		{feature: "R2: list", unit: "objects", usual: 100, hearth: func(count int) time.Duration {
			var objects []struct{}
			defer func() { s.expect("listed objects", len(objects), count) }()
			return s.call(http.MethodGet, fmt.Sprint("r2/buckets/survey/objects?per_page=", count), nil, &objects)
		}},
		{feature: "a queue: send", unit: "messages", usual: 10, hearth: func(count int) time.Duration {
			messages := many(count, func() map[string]string { return map[string]string{"body": s.text(100), "content_type": "text"} })
			return s.call(http.MethodPost, "queues/"+queue.ID+"/messages/batch", map[string]any{"messages": messages}, nil)
		}},
	}
}

func (s *surveyor) wrangler() []surveyed {
	wrangler := testbed.Wrangler(s, s.node.API, s.project)
	run := func(args ...string) time.Duration {
		return timeOf(func() { wrangler.Run(append(args, "--remote")...) })
	}
	file := func(content string) string {
		return filepath.Join(testbed.WriteFiles(s, s.TempDir(), "input", content), "input")
	}
	importTable := func(rows int) (table string, took time.Duration) {
		table = "t" + s.text(8)
		inserts := many(rows, func() string { return fmt.Sprintf("INSERT INTO %s VALUES ('%s');\n", table, s.text(100)) })
		return table, run("d1", "execute", "survey", "--yes", "--file", file("CREATE TABLE "+table+" (body TEXT);\n"+strings.Join(inserts, "")))
	}
	tables := map[int]string{}
	putObject := func(size int) time.Duration {
		return run("r2", "object", "put", fmt.Sprint("survey/wrangler-", size), "--file", file(s.text(size)))
	}
	objects := map[int]bool{}
	return []surveyed{
		{feature: "deploy, with new static files", unit: "files", usual: 100, hearth: func(count int) time.Duration {
			files := []string{"wrangler.json", fmt.Sprintf(`{"name": "site", "compatibility_date": %q, "assets": {"directory": "public"}}`, testbed.Date)}
			for range count {
				files = append(files, "public/"+s.text(12)+".html", s.text(5000))
			}
			site := testbed.Wrangler(s, s.node.API, testbed.WriteFiles(s, s.TempDir(), files...))
			return timeOf(func() { site.Run("deploy") })
		}},
		{feature: "KV: bulk put", unit: "keys", usual: 1000, hearth: func(count int) time.Duration {
			pairs, err := json.Marshal(s.pairs(count))
			testbed.Must(s, err)
			return run("kv", "bulk", "put", "--binding", "KV", file(string(pairs)))
		}},
		{feature: "D1: import", unit: "rows", usual: 5000, hearth: func(rows int) time.Duration {
			_, took := importTable(rows)
			return took
		}},
		{feature: "D1: export", unit: "rows", usual: 5000, hearth: func(rows int) time.Duration {
			if tables[rows] == "" {
				tables[rows], _ = importTable(rows)
			}
			return run("d1", "export", "survey", "--table", tables[rows], "--output", file(""))
		}},
		{feature: "R2: put", unit: inBytes, usual: 5_000_000, hearth: putObject},
		{feature: "R2: get", unit: inBytes, usual: 5_000_000, hearth: func(size int) time.Duration {
			if !objects[size] {
				objects[size] = true
				putObject(size)
			}
			return run("r2", "object", "get", fmt.Sprint("survey/wrangler-", size), "--file", file(""))
		}},
	}
}

// commands runs each on a cluster of its own, on a directory. Each of its Workers has a route.
func (s *surveyor) commands() (rows []surveyed) {
	clusters := map[int]*testbed.Cluster{}
	with := func(do func(*testbed.Cluster, testbed.Command) time.Duration) job {
		return func(workers int) time.Duration {
			if clusters[workers] == nil {
				// That policy starts none of them, which would be work beside the command's.
				clusters[workers] = newCluster(s.run, "--policy", "home")
				clusters[workers].Populate(s.code(1000), workers)
				clusters[workers].Grow(1)
			}
			c := clusters[workers]
			command := testbed.CLI(s, c.Nodes[0].API)
			command.Env = append(command.Env, c.Env...)
			return do(c, command)
		}
	}
	add := func(feature string, args func(store string, hearth testbed.Command) []string) {
		rows = append(rows, surveyed{feature: feature, unit: "Workers", usual: 100, hearth: with(func(c *testbed.Cluster, hearth testbed.Command) time.Duration {
			chosen := args(c.Store, hearth)
			return timeOf(func() { hearth.Run(chosen...) })
		})})
	}
	for _, line := range []string{"status", "why w1.example.com", "account usage", "logs w1"} {
		add("`"+line+"`", func(string, testbed.Command) []string { return strings.Fields(line) })
	}
	add("`store check`", func(store string, _ testbed.Command) []string { return []string{"store", "check", store} })
	add("`store backup`", func(store string, _ testbed.Command) []string { return []string{"store", "backup", store, s.TempDir()} })
	add("`store restore`", func(store string, hearth testbed.Command) []string {
		backups := s.TempDir()
		hearth.Run("store", "backup", store, backups)
		return []string{"store", "restore", backups, s.TempDir()}
	})
	return rows
}
