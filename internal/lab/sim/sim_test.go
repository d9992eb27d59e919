package sim

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/lab/traffic"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
)

func sized(memory int64, cores int) Node {
	return Node{Memory: memory, Cores: cores, Freezer: core.FreezerConfig{After: 10 * time.Minute, Disk: 8 << 30}}
}

func run(t *testing.T, name policy.Name, memory int64, scenarios ...Scenario) Result {
	setup := Setup{Nodes: Equal(20, sized(memory, 4)), Hop: DefaultHop, RequestCPU: time.Millisecond, Warmup: 10 * time.Minute, Duration: 5 * time.Minute}
	setup.UseModel(traffic.Model{Workers: 2000, Rate: 300, Zipf: 1.1, Seed: 7})
	for _, scenario := range scenarios {
		setup.Add(scenario)
	}
	result, err := Run(t.Context(), name, setup, func(float64) {})
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func TestSeededRunsRepeat(t *testing.T) {
	all := []Scenario{Deploys, Restarts, Failures}
	a := run(t, policy.Adaptive, 1<<29, all...)
	b := run(t, policy.Adaptive, 1<<29, all...)
	if !reflect.DeepEqual(a, b) {
		t.Fatalf("%+v, then %+v", a.Figures, b.Figures)
	}
}

func TestEachPolicyBeatsTheOneBefore(t *testing.T) {
	local := run(t, policy.Local, 1<<29)
	home := run(t, policy.Home, 1<<29)
	adaptive := run(t, policy.Adaptive, 1<<29)
	if local.Forwards != 0 || home.Evictions > local.Evictions/4 || adaptive.Wait > 0.85*home.Wait {
		t.Fatalf("%+v\n%+v\n%+v", local.Figures, home.Figures, adaptive.Figures)
	}
}

func TestHandOffsHideDeploysAndRestartsButNotFailures(t *testing.T) {
	steady := run(t, policy.Adaptive, 1<<32).ColdStarts
	for _, scenario := range []Scenario{Deploys, Restarts} {
		home := run(t, policy.Home, 1<<32, scenario).ColdStarts - steady
		adaptive := run(t, policy.Adaptive, 1<<32, scenario).ColdStarts - steady
		if home < 500 || adaptive > home/20 {
			t.Errorf("%s adds %v cold starts under home, and %v under adaptive", scenario, home, adaptive)
		}
	}
	if run(t, policy.Adaptive, 1<<32, Failures).ColdStarts <= steady {
		t.Error("the policy knew of a failure in advance")
	}
}

func TestASpikeSpreadsInTheBackground(t *testing.T) {
	home := run(t, policy.Home, 1<<32, Spikes)
	adaptive := run(t, policy.Adaptive, 1<<32, Spikes)
	if adaptive.Refusals == 0 || adaptive.EarlyStarts < 40 || adaptive.ColdStarts >= home.ColdStarts {
		t.Fatalf("%+v\n%+v", home.Figures, adaptive.Figures)
	}
}

func FuzzReplay(f *testing.F) {
	f.Add(`{"v":1,"time":"2026-01-01T00:00:01Z","node":"a","worker":"w","version":"1","start_ms":20,"memory_bytes":10000000}` + "\r\n" +
		`{"v":1,"time":"2026-01-01T00:00:00Z","node":"b","worker":"w","version":"2"}` + "\n" + `{"v":1,"ti`)
	f.Fuzz(func(t *testing.T, log string) {
		var replay Replay
		setup := Setup{RequestCPU: time.Millisecond}
		if replay.Read(strings.NewReader(log)) != nil || replay.Use(&setup, 0, sized(1<<26, 1)) != nil || setup.Duration > time.Hour {
			return
		}
		if result, err := Run(t.Context(), policy.Adaptive, setup, func(float64) {}); err != nil || int(result.Requests) != len(replay.requests) {
			t.Fatalf("replayed %v of %d requests (%v)", result.Requests, len(replay.requests), err)
		}
	})
}

func TestWorkersWithDataWaitLongerTheFurtherTheStoreIs(t *testing.T) {
	var waits []float64
	for _, c := range []struct {
		share float64
		trip  time.Duration
	}{{0, 0}, {0.5, 2 * time.Millisecond}, {0.5, 45 * time.Millisecond}} {
		setup := Setup{Nodes: Equal(5, sized(1<<29, 4)), RequestCPU: time.Millisecond, StoreTrip: c.trip, Warmup: 10 * time.Minute, Duration: 5 * time.Minute}
		setup.UseModel(traffic.Model{Workers: 500, Rate: 50, Zipf: 1.1, DataShare: c.share, Seed: 7})
		setup.Add(Deploys)
		setup.Add(Restarts)
		result, err := Run(t.Context(), policy.Adaptive, setup, func(float64) {})
		if err != nil || result.Failed > result.Requests/1000 {
			t.Fatalf("%+v (%v)", result.Figures, err)
		}
		waits = append(waits, result.Wait)
	}
	if waits[1] <= waits[0] || waits[2] <= 2*waits[1] {
		t.Errorf("the waits are %v", waits)
	}
}
