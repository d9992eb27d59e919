package main

import (
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/edge/room/tickets"
	"github.com/hearth-workers/hearth/internal/lab/plot"
	"github.com/hearth-workers/hearth/internal/lab/roomsim"
)

type simulateRoom struct {
	Policy []tickets.Policy `env:"-" default:"even,curve,counters,leases" enum:"even,curve,counters,leases" help:"Policies to compare."`
	Crowd  []roomsim.Crowd  `env:"-" default:"steady,skewed,sudden" enum:"steady,skewed,sudden" help:"One or several of: ${enum}."`
	Method string           `env:"-" default:"fifo" enum:"fifo,random" help:"The queueing method."`

	Visitors    int           `env:"-" default:"1000000" help:"Visitors."`
	Arrivals    time.Duration `env:"-" default:"20m" help:"Time over which they come."`
	Leave       float64       `env:"-" default:"0.01" help:"Chance that a waiting visitor gives up, at each turn."`
	Datacenters int           `env:"-" default:"300" help:"Data centers."`
	Nodes       int           `env:"-" default:"3" help:"Nodes in each."`

	TotalActiveUsers  int           `env:"-" default:"100000" help:"The room's limit."`
	NewUsersPerMinute int           `env:"-" default:"60000" help:"The room's rate."`
	SessionDuration   time.Duration `env:"-" default:"1m" help:"How long a slot is kept after a request."`
	Seed              uint64        `env:"-" default:"1" help:"The seed."`

	HTML string `env:"-" placeholder:"FILE" help:"Also write the table and plots as one HTML file."`
}

func (c *simulateRoom) Validate() error {
	switch {
	case c.Visitors < 1 || c.Visitors > 20_000_000 || c.Datacenters < 1 || c.Nodes < 1 ||
		max(c.Datacenters, c.Nodes, c.Datacenters*c.Nodes) > 10_000:
		return errors.New("give 1 to 20000000 visitors, and 1 to 10000 nodes in all")
	case c.TotalActiveUsers < 1 || c.NewUsersPerMinute < 1 || !(c.Leave >= 0 && c.Leave <= 1):
		return errors.New("the room's limits must be at least 1, and --leave a share from 0 to 1")
	case c.Arrivals < time.Minute || c.Arrivals > 24*time.Hour || c.SessionDuration < time.Minute ||
		c.SessionDuration > 30*time.Minute:
		return errors.New("--arrivals goes from 1m to 24h, and --session-duration from 1m to 30m")
	}
	return nil
}

func (c *simulateRoom) Run() error {
	results := make([]roomsim.Result, len(c.Crowd)*len(c.Policy))
	var runs errgroup.Group
	runs.SetLimit(runtime.GOMAXPROCS(0))
	for i := range results {
		runs.Go(func() error {
			results[i] = roomsim.Run(roomsim.Setup{
				Settings: tickets.Settings{
					Policy:    c.Policy[i%len(c.Policy)],
					Method:    c.Method,
					Total:     c.TotalActiveUsers,
					PerMinute: c.NewUsersPerMinute,
					Session:   c.SessionDuration,
				},
				Crowd:       c.Crowd[i/len(c.Policy)],
				Visitors:    c.Visitors,
				Datacenters: c.Datacenters,
				Nodes:       c.Nodes,
				Arrivals:    c.Arrivals,
				Leave:       c.Leave,
				Seed:        c.Seed,
			})
			return nil
		})
	}
	_ = runs.Wait()
	page := plot.Page{
		Title: "Waiting room policies",
		Description: fmt.Sprintf("%d visitors on %d data centers of %d nodes. The limits are %d active and %d a minute.",
			c.Visitors, c.Datacenters, c.Nodes, c.TotalActiveUsers, c.NewUsersPerMinute),
		Table: [][]string{{"CROWD", "POLICY", "ADMITTED", "MOST ACTIVE", "MOST A MINUTE", "LEAST FILL", "OVERTAKEN",
			"FAR CALLS"}},
	}
	for i, crowd := range c.Crowd {
		c.describe(&page, crowd, results[i*len(c.Policy):][:len(c.Policy)])
	}
	fmt.Println(page.Description)
	if err := printTable(page.Table); err != nil || c.HTML == "" {
		return err
	}
	return writePage(c.HTML, page)
}

func (c *simulateRoom) describe(page *plot.Page, crowd roomsim.Crowd, results []roomsim.Result) {
	for i, r := range results {
		page.Table = append(page.Table, []string{
			string(crowd), string(c.Policy[i]), fmt.Sprint(r.Admitted), fmt.Sprint(r.MostActive), fmt.Sprint(r.MostPerMinute),
			fmt.Sprintf("%.2f%%", 100*r.LeastFill), fmt.Sprint(r.Overtaken), fmt.Sprint(r.FarCalls),
		})
	}
	for which, title := range []string{"active visitors", "waiting visitors", "far calls so far"} {
		chart := plot.Chart{Title: fmt.Sprintf("%s crowd: %s", crowd, title), XLabel: "minutes"}
		for i, r := range results {
			line := plot.Line{Name: string(c.Policy[i])}
			for at := 0; at < len(r.Samples); at += 1 + len(r.Samples)/400 {
				s := r.Samples[at]
				line.Points = append(line.Points, plot.Point{
					X: s.At.Minutes(),
					Y: float64([]int{s.Active, s.Waiting, s.FarCalls}[which]),
				})
			}
			chart.Lines = append(chart.Lines, line)
		}
		page.Charts = append(page.Charts, chart)
	}
}
