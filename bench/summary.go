package main

// This file makes the table of Hearth against its peers, which opens the benchmarks page and stands in the README too.

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

// comparison is a row of the summary. Its figure is the ratio in a benchmark's table, at a row's first cell and a column's heading.
type comparison struct {
	work, peer             string
	benchmark, row, column string
	// isTime is set for a ratio of times, where the others are of rates.
	isTime bool
}

var comparisons = []comparison{
	{"a first request, never started", "a fresh workerd", "cold", "Hearth, cold", "against fresh", true},
	{"warm requests", "nginx", "throughput", "Hearth", "against nginx", false},
	{"warm requests", "nginx with the same headers", "throughput", "Hearth", "against nginx with the headers", false},
	{"over TLS", "the same", "tls", "HTTP/1.1, 32 connections", "against nginx with the headers", false},
	{"over HTTP/2", "the same", "tls", "HTTP/2, 4 connections of 8 streams", "against nginx with the headers", false},
	{"compressed pages", "nginx", "gzip", "Hearth", "against nginx", false},
	{"cache hits of 1 kB", "nginx", "cache", "1 kB", "against nginx", false},
	{"cache hits of 1 MB", "nginx", "cache", "1000 kB", "against nginx", false},
	{"a service binding's `fetch`", "two workerd processes", "calls", "fetch", "against direct", true},
	{"its RPC", "the same", "calls", "rpc", "against direct", true},
	{"a call to an object", "workerd in cluster mode", "survey", "an object: call", "against workerd", true},
	{"a write to an object", "the same", "survey", "an object: write", "against workerd", true},
	{"a KV read", "the same", "survey", "KV: get again", "against workerd", true},
	{"a D1 query", "the same", "survey", "D1: select", "against workerd", true},
	{"an R2 read", "the same", "survey", "R2: get", "against workerd", true},
	{"a queue's messages", "the same", "survey", "a queue: send and consume", "against workerd", true},
	{"a Workflow's run", "the same", "survey", "a Workflow: run", "against workerd", true},
	{"a put by the S3 API", "SeaweedFS, which it stores in", "survey", "put", "against SeaweedFS", true},
	{"a get by the S3 API", "the same", "survey", "get", "against SeaweedFS", true},
	{"a listing by the S3 API", "the same", "survey", "list", "against SeaweedFS", true},
	{"the Workflow SDK's sequential steps", "its World for PostgreSQL", "worlds", "`@hearth-workers/world`", "2000 sequential steps", false},
	{"its parallel steps", "the same", "worlds", "`@hearth-workers/world`", "1000 parallel steps", false},
}

const summaryHeading = "| work | peer | Hearth's speed against it | benchmark |\n|---|---|---|---|\n"

var (
	summaryTable = regexp.MustCompile(regexp.QuoteMeta(summaryHeading) + `(?:\|.*\n)*`)
	ratioInCell  = regexp.MustCompile(`([0-9.]+)×`)
)

// speedIn reads the comparison's figure from the benchmarks page.
func (c comparison) speedIn(page string) (float64, error) {
	from, to, err := findTables(page, c.benchmark)
	if err != nil {
		return 0, err
	}
	for table := range strings.SplitSeq(page[from:to], "\n\n") {
		lines := strings.Split(table, "\n")
		for column, name := range strings.Split(lines[0], "|") {
			for _, line := range lines[1:] {
				if strings.TrimSpace(name) != c.column || !strings.HasPrefix(line, "| "+c.row+" |") {
					continue
				}
				found := ratioInCell.FindStringSubmatch(strings.Split(line, "|")[column])
				if found == nil {
					continue
				}
				figure, err := strconv.ParseFloat(found[1], 64)
				if c.isTime {
					figure = 1 / figure
				}
				return figure, err
			}
		}
	}
	return 0, fmt.Errorf("the benchmark %s has no ratio for %q under %q", c.benchmark, c.row, c.column)
}

// withSummaries returns the files that have the summary, by their paths, as they should be.
func withSummaries() (map[string]string, error) {
	page, err := os.ReadFile(benchmarksPage)
	summary := summaryHeading
	for _, c := range comparisons {
		speed, failure := c.speedIn(string(page))
		err = errors.Join(err, failure)
		summary += fmt.Sprintf("| %s | %s | %.2f× | `%s` |\n", c.work, c.peer, speed, c.benchmark)
	}
	files := map[string]string{}
	for _, path := range []string{benchmarksPage, testbed.Root("README.md")} {
		text, failure := os.ReadFile(path)
		if failure == nil && !summaryTable.Match(text) {
			failure = fmt.Errorf("%s has no summary", path)
		}
		err = errors.Join(err, failure)
		files[path] = summaryTable.ReplaceAllLiteralString(string(text), summary)
	}
	return files, err
}

func writeSummaries() error {
	files, err := withSummaries()
	for path, text := range files {
		if err == nil {
			err = os.WriteFile(path, []byte(text), 0o644)
		}
	}
	return err
}
