package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/dgryski/go-rendezvous"
	"github.com/dustin/go-humanize"
	"github.com/golang/groupcache/consistenthash"
	"github.com/zeebo/xxh3"

	"github.com/hearth-workers/hearth/internal/lab/ringreport"
	"github.com/hearth-workers/hearth/internal/lab/testbed"
	"github.com/hearth-workers/hearth/ring"
)

// The 32 feature sets are the combinations of five features. A server has each with a chance of 3 in 4.
var features = []string{"a", "b", "c", "d", "e"}

func featureSet(bits int) (set []string) {
	for i, feature := range features {
		if bits>>i&1 == 1 {
			set = append(set, feature)
		}
	}
	return set
}

type picker func(key string) string

// contender builds a picker for each feature set.
type contender struct {
	name  string
	build func(servers []ring.Server) (sets [32]picker)
}

func ours(r *run, scheme ring.Scheme, points int) func([]ring.Server) [32]picker {
	return func(servers []ring.Server) (sets [32]picker) {
		all, err := ring.New(scheme, servers, ring.WithPoints(ringreport.PointsPerWeight(servers, points)))
		testbed.Must(r, err)
		for bits := range sets {
			subset := all
			if bits > 0 {
				subset = all.Having(featureSet(bits)...)
			}
			sets[bits] = func(key string) string { name, _ := subset.Pick(key); return name }
		}
		return sets
	}
}

// unweighted adapts a library that has no weights, by listing a server once for each unit.
func unweighted(build func(names []string) picker) func([]ring.Server) [32]picker {
	return func(servers []ring.Server) (sets [32]picker) {
		for bits := range sets {
			var names []string
			for _, s := range servers {
				if !slices.ContainsFunc(featureSet(bits), func(f string) bool { return !slices.Contains(s.Features, f) }) {
					for unit := range s.Weight {
						names = append(names, s.Name+strconv.Itoa(unit))
					}
				}
			}
			pick := build(names)
			sets[bits] = func(key string) string { name := pick(key); return name[:len(name)-1] }
		}
		return sets
	}
}

func heap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // Pools let go of their contents only in the second.
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

// spread is the error of sampled keys, and what counting noise alone would give.
func spread(pick picker, servers []ring.Server, keys int) (measured, noise float64) {
	counts := map[string]float64{}
	weight := 0.0
	for i := range keys {
		counts[pick("/"+strconv.FormatUint(uint64(i)*0x9e3779b97f4a7c15, 36))]++
	}
	for _, s := range servers {
		weight += float64(s.Weight)
	}
	for _, s := range servers {
		fair := float64(keys*s.Weight) / weight
		off := counts[s.Name]/fair - 1
		measured = measured + off*off
		noise = noise + 1/fair
	}
	return math.Sqrt(measured / float64(len(servers))), math.Sqrt(noise / float64(len(servers)))
}

func rings(r *run) {
	rng := rand.New(rand.NewPCG(1, 1))
	keys := make([]string, pick(r, 200_000, 2000))
	for i := range keys {
		keys[i] = fmt.Sprintf("https://example.com/img/%x.png", rng.Uint64())
	}
	timeLookups := func(sets [32]picker, mask int) string {
		var rounds []float64
		for range 5 {
			began := time.Now()
			for i, key := range keys {
				sets[i&mask](key)
			}
			rounds = append(rounds, float64(time.Since(began))/float64(len(keys)))
		}
		return fmt.Sprintf("%.0f ns", median(rounds))
	}
	heading("servers", "ring", "memory, 32 sets", "build", "lookup, any set", "lookup, all servers", "error",
		"of which counting noise")
	for _, count := range pick(r, []int{300, 2048}, []int{30}) {
		servers := make([]ring.Server, count)
		for i := range servers {
			servers[i] = ring.Server{
				Name:     fmt.Sprintf("10.0.%d.%d:80", i/256, i%256),
				Weight:   1 + rng.IntN(4),
				Features: featureSet(rng.Int() | rng.Int()),
			}
		}
		for i, c := range []contender{
			{"`rendezvous`", ours(r, ring.Rendezvous, 1)},
			{"`ketama-compact`, 10,000 points", ours(r, ring.KetamaCompact, 10_000)},
			{"groupcache's `consistenthash`, 160 points", unweighted(func(names []string) picker {
				m := consistenthash.New(64, nil)
				m.Add(names...)
				return m.Get
			})},
			{"`dgryski/go-rendezvous`", unweighted(func(names []string) picker {
				return rendezvous.New(names, xxh3.HashString).Lookup
			})},
		} {
			before := heap()
			began := time.Now()
			sets := c.build(servers)
			built := time.Since(began)
			memory := heap() - before
			measured, noise := spread(sets[0], servers, pick(r, []int{30e6, 30e6, 5e6, 2e6}[i], 10_000))
			row(count, c.name, humanize.Bytes(memory), built, timeLookups(sets, 31), timeLookups(sets, 0),
				percent(measured, 2), percent(noise, 2))
		}
	}
}
