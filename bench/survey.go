package main

// The survey times each feature through each interface, at a usual size and at ten times that.

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/hearth-workers/hearth/internal/lab/testbed"
)

var surveyOnly = flag.String("only", "", "a regular expression for the rows of the survey to run, as in 'binding.*D1'")

// job does something once, with so many units. It returns the time of the part that a user would wait for.
type job func(size int) time.Duration

// surveyed is a row of the survey.
type surveyed struct {
	feature, unit string
	usual         int
	// peer is nil if none has the feature.
	hearth, peer job
}

// surveyor is a node on SeaweedFS that has the survey's Worker, and the source of all inputs.
type surveyor struct {
	*run
	seed    uint32
	random  *rand.Rand
	s3      *testbed.S3
	cluster *testbed.Cluster
	node    *testbed.Node
	// project is the Worker's folder, and namespace and database are the IDs of what it is bound to.
	project, namespace, database string
}

// text returns letters and digits that have not been used before.
func (s *surveyor) text(size int) string {
	const alphabet = "abcdefghijklmnopqrstuvwxyz0123456789"
	letters := make([]byte, size)
	for i := range letters {
		letters[i] = alphabet[s.random.IntN(len(alphabet))]
	}
	return string(letters)
}

func timeOf(do func()) time.Duration {
	began := time.Now()
	do()
	return time.Since(began)
}

func survey(r *run) {
	s := &surveyor{run: r, seed: rand.Uint32() >> 2, s3: testbed.StartS3(r)}
	s.random = rand.New(rand.NewPCG(uint64(s.seed), 0))
	r.Logf("the seed is %d", s.seed)
	s.cluster = newCluster(r, "--cores", "1", "--r2-host", "127.0.0.1").On(s.s3)
	s.node = s.cluster.Grow(1).Nodes[0]
	s.deployWorker()
	only, err := regexp.Compile(*surveyOnly)
	testbed.Must(r, err)
	for _, way := range []struct {
		name, peer string
		rows       func() []surveyed
	}{
		{"a binding", "workerd", s.bindings},
		{"the S3 API", "SeaweedFS", s.s3API},
		{"the API", "", s.api},
		{"wrangler", "", s.wrangler},
		{"`hearth`", "", s.commands},
	} {
		columns := []any{"by " + way.name, "usual size", "time", "at ten times the size", "for each unit, against usual"}
		if way.peer != "" {
			columns = append(columns, "against "+way.peer, "at ten times")
		}
		heading(columns...)
		for _, item := range way.rows() {
			if only.MatchString(way.name + " " + item.feature) {
				s.measure(item)
			}
		}
	}
}

// measure has the sizes and the sides take turns for a while, and at least a few times.
func (s *surveyor) measure(item surveyed) {
	const usual, large, peerUsual, peerLarge = 0, 1, 2, 3
	jobs := []job{item.hearth, item.hearth}
	if item.peer != nil {
		jobs = append(jobs, item.peer, item.peer)
	}
	samples := make([][]time.Duration, len(jobs))
	began := time.Now()
	for len(samples[usual]) < pick(s.run, 4, 1) || !s.short && time.Since(began) < 4*time.Second {
		for i, do := range jobs {
			samples[i] = append(samples[i], do([]int{item.usual, 10 * item.usual}[i%2]))
		}
	}
	took := make([]time.Duration, len(jobs))
	for i, all := range samples {
		// The first quarter warms compilers and caches.
		took[i] = median(all[len(all)/4:])
	}
	size := fmt.Sprint(item.usual, " ", item.unit)
	if item.unit == inBytes {
		size = humanize.Bytes(uint64(item.usual))
	}
	cells := []any{item.feature, size, took[usual], took[large], ratio(took[large], 10*took[usual])}
	if item.peer != nil {
		cells = append(cells, ratio(took[usual], took[peerUsual]), ratio(took[large], took[peerLarge]))
	}
	row(cells...)
}

const inBytes = "bytes"
