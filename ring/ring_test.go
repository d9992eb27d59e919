package ring

import (
	"fmt"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
)

var schemes = []Scheme{Rendezvous, Ketama, KetamaCompact}

func build(t testing.TB, scheme Scheme, servers []Server, options ...Option) *Ring {
	t.Helper()
	r, err := New(scheme, servers, options...)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func equalServers(n int) []Server {
	servers := make([]Server, n)
	for i := range servers {
		servers[i].Name = fmt.Sprintf("10.%d.%d.%d:80", i>>16, i>>8&255, i&255)
	}
	return servers
}

func randomServers(rng *rand.Rand) []Server {
	servers := make([]Server, 2+rng.IntN(80))
	for i := range servers {
		servers[i] = Server{Name: fmt.Sprintf("n%d-%d:%d", i, rng.Uint32(), rng.IntN(9000)), Weight: 1 + rng.IntN(5)}
		if rng.IntN(2) == 0 {
			servers[i].Features = []string{"ssd"}
		}
	}
	return servers
}

// forRandomRings runs a property on seeded server lists, under every scheme.
func forRandomRings(t *testing.T, property func(t *testing.T, scheme Scheme, servers []Server, rng *rand.Rand)) {
	for _, scheme := range schemes {
		for seed := range uint64(15) {
			t.Run(fmt.Sprint(scheme, "/", seed), func(t *testing.T) {
				rng := rand.New(rand.NewPCG(seed, 1))
				property(t, scheme, randomServers(rng), rng)
			})
		}
	}
}

func picks(r *Ring, keys int) []string {
	names := make([]string, keys)
	for i := range names {
		names[i], _ = r.Pick("/key/" + strconv.Itoa(i))
	}
	return names
}

func TestJoinOrLeaveMovesOnlyThatServersKeys(t *testing.T) {
	forRandomRings(t, func(t *testing.T, scheme Scheme, servers []Server, rng *rand.Rand) {
		i := rng.IntN(len(servers))
		with := picks(build(t, scheme, servers), 3000)
		without := picks(build(t, scheme, slices.Delete(slices.Clone(servers), i, i+1)), 3000)
		for k := range with {
			if moved := with[k] != without[k]; moved != (with[k] == servers[i].Name) {
				t.Fatalf("key %d: %s with %s, %s without", k, with[k], servers[i].Name, without[k])
			}
		}
	})
}

func TestMoreWeightOnlyDrawsKeys(t *testing.T) {
	forRandomRings(t, func(t *testing.T, scheme Scheme, servers []Server, _ *rand.Rand) {
		before := picks(build(t, scheme, servers), 3000)
		servers[0].Weight += 7
		after := picks(build(t, scheme, servers), 3000)
		if slices.Equal(before, after) {
			t.Fatal("no key moved")
		}
		for k := range before {
			if before[k] != after[k] && after[k] != servers[0].Name {
				t.Fatalf("key %d moved from %s to %s", k, before[k], after[k])
			}
		}
	})
}

func TestOrderDoesNotMatter(t *testing.T) {
	forRandomRings(t, func(t *testing.T, scheme Scheme, servers []Server, rng *rand.Rand) {
		want := picks(build(t, scheme, servers), 1000)
		rng.Shuffle(len(servers), func(i, j int) { servers[i], servers[j] = servers[j], servers[i] })
		if !slices.Equal(picks(build(t, scheme, servers), 1000), want) {
			t.Fatal("a shuffle changed the answers")
		}
	})
}

func TestWalkIsTheOrderOfFailover(t *testing.T) {
	forRandomRings(t, func(t *testing.T, scheme Scheme, servers []Server, _ *rand.Rand) {
		servers = servers[:min(len(servers), 12)]
		order := slices.Collect(build(t, scheme, servers).Walk("key"))
		if len(order) != len(servers) {
			t.Fatalf("walked %d of %d servers", len(order), len(servers))
		}
		for _, want := range append(order, "") {
			if got, _ := build(t, scheme, servers).Pick("key"); got != want {
				t.Fatalf("picked %q, the walk said %q", got, want)
			}
			for i := range servers {
				servers[i].Down = servers[i].Down || servers[i].Name == want
			}
		}
	})
}

func TestHavingEqualsARingOfThoseServers(t *testing.T) {
	forRandomRings(t, func(t *testing.T, scheme Scheme, servers []Server, _ *rand.Rand) {
		all := build(t, scheme, servers)
		only := slices.DeleteFunc(servers, func(s Server) bool { return s.Features == nil })
		if !slices.Equal(picks(all.Having("ssd"), 1000), picks(build(t, scheme, only), 1000)) {
			t.Fatal("the subset differs")
		}
		if name, ok := all.Having("ssd", "gpu").Pick("key"); ok {
			t.Fatalf("picked %s, which has no gpu", name)
		}
	})
}

func TestLookupsDoNotAllocate(t *testing.T) {
	for _, scheme := range schemes {
		r := build(t, scheme, equalServers(100))
		walked := 0
		allocations := testing.AllocsPerRun(20, func() {
			r.Pick("key")
			for range r.Walk("key") {
				walked++
			}
		})
		if allocations != 0 || walked != 21*100 {
			t.Errorf("%s: %v allocations, %d servers walked", scheme, allocations, walked)
		}
	}
}

// Nodes of different releases and CPUs must agree, so the answers are pinned.
func TestAnswersNeverChange(t *testing.T) {
	servers := equalServers(300)
	for i := range servers {
		servers[i].Weight = 1 + i%7
	}
	for scheme, want := range map[Scheme]uint64{Rendezvous: 0xd86d4fc5ddc073c6, Ketama: 0xc31c64a6c4ed6d16, KetamaCompact: 0xc31c64a6c4ed6d16} {
		digest := fnv.New64a()
		digest.Write([]byte(strings.Join(picks(build(t, scheme, servers), 50_000), ",")))
		if digest.Sum64() != want {
			t.Errorf("%s: digest %#x, want %#x", scheme, digest.Sum64(), want)
		}
	}
}

func TestRendezvousEqualsItsDefinition(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	servers := equalServers(2500)
	for i := range servers {
		servers[i].Weight = 1 << rng.IntN(20)
	}
	r := build(t, Rendezvous, servers)
	for k := range 1000 {
		key := hashString(strconv.Itoa(k), keySalt)
		best := finish{time: math.Inf(1)}
		for i, s := range r.servers {
			x := (float64(r.contest.blocks[i/64].draw(key, i%64)) + 0.5) / drawRange
			if f := (finish{-math.Log1p(-x) / float64(s.Weight), i}); f.before(best) {
				best = f
			}
		}
		if got, _ := r.Pick(strconv.Itoa(k)); got != r.servers[best.server].Name {
			t.Fatalf("key %d: %s, want %s", k, got, r.servers[best.server].Name)
		}
		fast := make([]uint64, 40)
		plain := make([]uint64, 40)
		limit := float32(rng.IntN(1 << 16))
		sieve(r.contest.blocks, key, limit, fast)
		sievePlain(r.contest.blocks, key, limit, plain)
		if !slices.Equal(fast, plain) {
			t.Fatalf("key %d: the two sieves differ", k)
		}
	}
}

// Sampled keys must match the exact shares to within counting noise.
func TestKeysFollowShares(t *testing.T) {
	const keys = 400_000
	servers := equalServers(200)
	for i := range servers {
		servers[i].Weight = 1 + i%4
		servers[i].Down = i%50 == 0
	}
	for _, scheme := range schemes {
		r := build(t, scheme, servers)
		counts := map[string]float64{}
		for _, name := range picks(r, keys) {
			counts[name]++
		}
		chi := 0.0
		shares := r.Stats().Shares
		for name, share := range shares {
			off := counts[name] - share*keys
			chi += off * off / (share * keys)
		}
		if len(shares) != 196 || chi > 196+4*math.Sqrt(2*196) {
			t.Errorf("%s: chi-square %.0f over %d servers", scheme, chi, len(shares))
		}
	}
}

func TestErrorFallsWithPoints(t *testing.T) {
	for points, want := range map[int]float64{1: 0.99, 160: 0.08} {
		if got := PredictedError(100, points); math.Abs(got-want) > 0.005 {
			t.Errorf("%d points: predicted %.3f, want %.2f", points, got, want)
		}
		const trials = 60
		rng := rand.New(rand.NewPCG(3, 4))
		squares := 0.0
		for range trials {
			servers := make([]Server, 100)
			for i := range servers {
				servers[i].Name = fmt.Sprintf("%x.example:80", rng.Uint64())
			}
			squares += math.Pow(build(t, KetamaCompact, servers, WithPoints(float64(points))).Stats().Error, 2)
		}
		if got := math.Sqrt(squares / trials); math.Abs(got/want-1) > 0.05 {
			t.Errorf("%d points: measured %.3f, want %.2f", points, got, want)
		}
	}
}

func TestManyServers(t *testing.T) {
	servers := equalServers(MaxCompactServers + 50)
	if _, err := New(KetamaCompact, servers, WithPoints(1)); err == nil || !strings.Contains(err.Error(), "65,536") {
		t.Errorf("got %v", err)
	}
	order := slices.Sorted(build(t, Ketama, servers, WithPoints(1)).Walk("key"))
	if n := len(slices.Compact(order)); n != len(servers) {
		t.Errorf("walked %d of %d servers", n, len(servers))
	}
}

func TestBadServersAreNamed(t *testing.T) {
	for want, servers := range map[string][]Server{
		"no name":      {{}},
		"listed twice": {{Name: "a"}, {Name: "a"}},
		"weight -1":    {{Name: "a", Weight: -1}},
		"points":       {{Name: "a", Weight: MaxWeight}},
	} {
		if _, err := New(Ketama, servers); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
