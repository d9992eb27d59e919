package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/cluster/policy"
	"github.com/hearth-workers/hearth/internal/lab/sim"
	"github.com/hearth-workers/hearth/internal/lab/traffic"
	"github.com/hearth-workers/hearth/internal/node/bytesize"
	"github.com/hearth-workers/hearth/internal/runtime/pool/core"
)

type simulateCommand struct {
	Workers simulateWorkers `cmd:"" default:"withargs" help:"Compare the policies for placing and evicting Workers (the default)."`
	Room    simulateRoom    `cmd:"" help:"Compare the policies of the waiting room."`
}

// The defaults are the calibration in docs/benchmarks.md. No flag has a
// variable, since HEARTH_MEMORY and others are meant for a node.
type simulateWorkers struct {
	Policy   []policy.Name  `env:"-" default:"local,home,adaptive" enum:"local,home,adaptive" help:"Policies to compare."`
	Scenario []sim.Scenario `default:"steady" enum:"steady,deploys,restart,failures,spikes" help:"What happens, one or several of: ${enum}."`
	Replay   []string       `placeholder:"FILE" help:"Take Workers, requests and deploys from access logs, not from the model."`

	Nodes       int           `placeholder:"N" help:"Nodes (300, or those in the logs)."`
	Memory      bytesize.Size `env:"-" default:"768MiB" help:"Each node's budget."`
	Cores       int           `env:"-" default:"8" help:"Each node's cores."`
	RequestCPU  time.Duration `env:"-" default:"1ms" help:"CPU that a request takes."`
	Hop         time.Duration `env:"-" default:"300us" help:"Time that a hop to another node adds."`
	StoreTrip   time.Duration `env:"-" default:"2ms" help:"Time that a request to the store takes; about 45ms for a bucket."`
	FreezeAfter time.Duration `env:"-" default:"10m" help:"As for serve."`
	FreezeDisk  bytesize.Size `env:"-" default:"8GiB" help:"As for serve."`
	Busy        float64       `placeholder:"SHARE" help:"Share of the time in which a node is saturated by other work."`

	Workers    int     `default:"100000" help:"Workers."`
	Rate       float64 `default:"500000" help:"Requests a second, to all nodes."`
	Zipf       float64 `default:"1.25" help:"Exponent of the Workers' popularity."`
	Heavy      int     `default:"5" help:"Workers that stand above that curve."`
	HeavyShare float64 `default:"0.9972" help:"Their share of all requests."`
	DataShare  float64 `placeholder:"SHARE" help:"Share of the Workers that read a Durable Object in each request."`

	Warmup   *time.Duration `placeholder:"TIME" help:"Time before figures are taken (30m, or none for logs)."`
	Duration time.Duration  `default:"5m" help:"Time in which figures are taken. Logs have their own."`
	Seed     uint64         `default:"1" help:"The first seed."`
	Seeds    int            `default:"1" help:"How many seeds to take the mean of."`

	listing
	HTML string `placeholder:"FILE" help:"Also write the table and plots as one HTML file."`
}

func (c *simulateWorkers) model(seed uint64) traffic.Model {
	return traffic.Model{
		Workers:    c.Workers,
		Rate:       c.Rate,
		Zipf:       c.Zipf,
		Heavy:      c.Heavy,
		HeavyShare: c.HeavyShare,
		DataShare:  c.DataShare,
		Seed:       seed,
	}
}

func (c *simulateWorkers) Validate() error {
	switch {
	case c.Nodes < 0 || c.Nodes > 10_000:
		return fmt.Errorf("--nodes %d: use 1 to 10000", c.Nodes)
	case c.Memory < 16<<20:
		return fmt.Errorf("--memory is %s, and the smallest Worker needs more. Give a unit, as in 3GiB", c.Memory)
	case c.Cores < 1 || c.Seeds < 1 || c.Seeds > 1000 || len(c.Policy) == 0:
		return errors.New("give at least one core and one policy, and 1 to 1000 seeds")
	case c.Hop < 0 || c.StoreTrip < 0 || c.FreezeAfter <= 0:
		return errors.New("--freeze-after must be above zero, and --hop and --store-trip not below it")
	case !(c.Busy >= 0 && c.Busy <= 1):
		return errors.New("--busy is a share, from 0 to 1")
	case c.Duration < time.Second || c.RequestCPU <= 0 || c.Warmup != nil && *c.Warmup < 0:
		return errors.New("--duration must be at least 1s, --request-cpu above zero, and --warmup not below it")
	}
	return c.model(0).Check()
}

// setup returns a maker of each seed's setup.
func (c *simulateWorkers) setup() (func(seed uint64) sim.Setup, string, error) {
	base := sim.Setup{RequestCPU: c.RequestCPU, Hop: c.Hop, StoreTrip: c.StoreTrip, Busy: c.Busy, Duration: c.Duration}
	node := sim.Node{
		Memory:  int64(c.Memory),
		Cores:   c.Cores,
		Freezer: core.FreezerConfig{After: c.FreezeAfter, Disk: int64(c.FreezeDisk)},
	}
	what := fmt.Sprintf("%d Workers (Zipf %g; %d heavy ones have %g%%; %g%% have data), %g requests a second", c.Workers, c.Zipf, c.Heavy,
		100*c.HeavyShare*float64(min(c.Heavy, 1)), 100*c.DataShare, c.Rate)
	if len(c.Replay) == 0 {
		base.Nodes = sim.Equal(cmp.Or(c.Nodes, 300), node)
		base.Warmup = *cmp.Or(c.Warmup, new(30*time.Minute))
	} else {
		base.Warmup = *cmp.Or(c.Warmup, new(time.Duration))
		var replay sim.Replay
		for _, path := range c.Replay {
			if err := readText(path, replay.Read); err != nil {
				return nil, "", err
			}
		}
		if err := replay.Use(&base, c.Nodes, node); err != nil {
			return nil, "", err
		}
		what = fmt.Sprintf("%d Workers from the logs", len(base.Workers))
	}
	c.Duration = base.Duration
	description := fmt.Sprintf(
		"%d nodes with %s and %d cores, busy %g%% of the time; %s; %v for %v after %v; seeds %d to %d.",
		len(base.Nodes), c.Memory, c.Cores, 100*base.Busy, what, c.Scenario, base.Duration.Round(time.Second), base.Warmup,
		c.Seed, c.Seed+uint64(c.Seeds)-1)
	return func(seed uint64) sim.Setup {
		s := base
		s.Seed = seed
		s.Events = append([]sim.Event{}, base.Events...)
		if len(c.Replay) == 0 {
			s.UseModel(c.model(seed))
		}
		for _, scenario := range c.Scenario {
			s.Add(scenario)
		}
		return s
	}, description, nil
}

func (c *simulateWorkers) Run(ctx context.Context) error {
	setup, description, err := c.setup()
	if err != nil {
		return err
	}
	var bar progress
	var mu sync.Mutex
	total := 0.0
	runs := make([][]sim.Result, len(c.Policy))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.GOMAXPROCS(0)+1, 4))
	for i, name := range c.Policy {
		runs[i] = make([]sim.Result, c.Seeds)
		for n := range c.Seeds {
			group.Go(func() (err error) {
				own := 0.0
				runs[i][n], err = sim.Run(ctx, name, setup(c.Seed+uint64(n)), func(done float64) {
					mu.Lock()
					defer mu.Unlock()
					total = total + done - own
					own = done
					bar.show("simulating", total/float64(len(c.Policy)*c.Seeds))
				})
				return err
			})
		}
	}
	err = group.Wait()
	bar.clear()
	if err != nil {
		return err
	}
	results := make([]sim.Result, len(runs))
	for i := range runs {
		results[i] = sim.Mean(runs[i])
	}
	if c.JSON {
		err = printJSON(map[string]any{"setup": description, "results": results})
	} else {
		fmt.Println(description)
		err = printTable(sim.Table(results))
	}
	if err == nil && c.HTML != "" {
		err = writePage(c.HTML, sim.Page(results, c.Duration, description))
	}
	return err
}
