// Package traffic is the seeded model of Workers and their requests that the
// simulator and `hearth bench` share, and the figures that both report.
package traffic

import (
	"errors"
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"time"
)

// Model describes a platform's traffic.
type Model struct {
	Workers int `json:"workers"`
	// Rate is requests a second, to all nodes together.
	Rate float64 `json:"rate"`
	// Zipf is the exponent: the k-th Worker gets requests in proportion to k^−Zipf.
	Zipf float64 `json:"zipf"`
	// Heavy Workers stand above that curve, and split HeavyShare of all requests evenly.
	Heavy      int     `json:"heavy"`
	HeavyShare float64 `json:"heavy_share"`
	// DataShare of the Workers have a Durable Object, which each of their requests reads.
	DataShare float64 `json:"data_share"`
	Seed      uint64  `json:"seed"`
}

// MaxWorkers bounds a model.
const MaxWorkers = 2_000_000

// Check says what is wrong with a model, in the terms of its flags.
func (m Model) Check() error {
	switch {
	case m.Workers < 1 || m.Workers > MaxWorkers:
		return fmt.Errorf("--workers %d: use 1 to %d", m.Workers, MaxWorkers)
	case !(m.Rate > 0 && m.Rate <= 1e8):
		return fmt.Errorf("--rate %g: use above 0, up to 100 million requests a second", m.Rate)
	case !(m.Zipf >= 0 && m.Zipf <= 10):
		return fmt.Errorf("--zipf %g: use 0 to 10", m.Zipf)
	case !(m.DataShare >= 0 && m.DataShare <= 1):
		return fmt.Errorf("--data-share %g: use 0 to 1", m.DataShare)
	case m.Heavy < 0 || m.Heavy >= m.Workers:
		return errors.New("--heavy must be less than --workers; 0 gives a plain Zipf curve")
	case m.Heavy > 0 && !(m.HeavyShare >= 0 && m.HeavyShare < 1):
		return fmt.Errorf("--heavy-share %g: use a fraction below 1", m.HeavyShare)
	}
	return nil
}

// Worker is what a policy can learn about one.
type Worker struct {
	// Key places it on the ring.
	Key string
	// Size is its bundle's, and Init is how long its top-level code computes.
	Size      int
	Init      time.Duration
	StartCost time.Duration
	Memory    int64
	HasData   bool
}

// Roughly what an instance costs, for the bundles that `hearth bench` makes.
const (
	BaseStart     = 14 * time.Millisecond
	startPerByte  = 25 * time.Nanosecond
	BaseMemory    = 9_400_000
	memoryPerByte = 5
)

// Population draws the Workers. Bundle sizes are log-normal around 60 kB and
// top-level work around 5 ms, unrelated to each other and to popularity.
func (m Model) Population() []Worker {
	rng := rand.New(rand.NewPCG(m.Seed, 1))
	// This has a stream of its own, so that a Worker's size does not depend on the share.
	data := rand.New(rand.NewPCG(m.Seed, 6))
	workers := make([]Worker, m.Workers)
	for i := range workers {
		size := int(min(60e3*math.Exp(1.2*rng.NormFloat64()), 8e6))
		work := time.Duration(min(5e6*math.Exp(1.3*rng.NormFloat64()), 400e6))
		workers[i] = Worker{
			Key: fmt.Sprintf("bench-%d-%d", m.Seed, i), Size: size, Init: work,
			StartCost: BaseStart + time.Duration(size)*startPerByte + work, Memory: BaseMemory + memoryPerByte*int64(size),
			HasData: data.Float64() < m.DataShare,
		}
	}
	return workers
}

// Request is a request, or a sample that stands for Count of them.
type Request struct {
	At     time.Duration
	Worker int32
	// Entry picks the entry node, modulo their number.
	Entry uint32
	Count float32
}

// Requests yields a Poisson stream, spread evenly over entry nodes. Requests for
// heavy Workers are sampled down to heavySamples a second, if that is above 0.
func (m Model) Requests(until time.Duration, heavySamples float64) iter.Seq[Request] {
	heavyRate := 0.0
	if m.Heavy > 0 {
		heavyRate = m.Rate * m.HeavyShare
	}
	sampled := heavyRate
	if heavySamples > 0 {
		sampled = min(heavyRate, heavySamples)
	}
	rate := m.Rate - heavyRate + sampled
	return func(yield func(Request) bool) {
		rng := rand.NewPCG(m.Seed, 2)
		curve := newZipf(m.Workers-m.Heavy, m.Zipf)
		gaps := rand.New(rng)
		for at := gaps.ExpFloat64() / rate; at < until.Seconds(); at += gaps.ExpFloat64() / rate {
			bits := rng.Uint64()
			r := Request{At: time.Duration(at * 1e9), Entry: uint32(bits), Count: 1}
			if float64(bits>>32)/(1<<32)*rate < sampled {
				r.Worker = int32(gaps.IntN(m.Heavy))
				r.Count = float32(heavyRate / sampled)
			} else {
				r.Worker = int32(m.Heavy) + curve.draw(gaps.Float64())
			}
			if !yield(r) {
				return
			}
		}
	}
}

// zipf draws ranks from a cumulative table. The standard library's needs an exponent above 1.
type zipf []float64

func newZipf(n int, exponent float64) zipf {
	sums := make(zipf, n)
	sum := 0.0
	for k := range sums {
		sum += math.Pow(float64(k+1), -exponent)
		sums[k] = sum
	}
	return sums
}

// draw doubles its reach from the front, where most draws land, and then bisects.
func (z zipf) draw(uniform float64) int32 {
	want := uniform * z[len(z)-1]
	low := 0
	high := 0
	for z[high] < want {
		low = high + 1
		high = min(2*high+1, len(z)-1)
	}
	for low < high {
		if middle := (low + high) / 2; z[middle] < want {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return int32(low)
}
