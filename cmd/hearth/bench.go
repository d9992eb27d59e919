package main

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/drive"
	"github.com/hearth-workers/hearth/internal/lab/traffic"
)

type benchCommand struct {
	Workers    int           `default:"1000" help:"Workers to deploy, named bench-<seed>-<n>."`
	Rate       float64       `default:"60" help:"Requests a second, to all nodes."`
	Zipf       float64       `default:"1.3" help:"Exponent of the Workers' popularity."`
	Heavy      int           `help:"Workers that stand above that curve."`
	HeavyShare float64       `help:"Their share of all requests."`
	DataShare  float64       `placeholder:"SHARE" help:"Share of the Workers that read a Durable Object in each request."`
	Warmup     time.Duration `default:"1m" help:"Time before figures are taken."`
	Duration   time.Duration `default:"1m" help:"Time in which figures are taken."`
	Seed       uint64        `default:"1" help:"The seed."`
	Datacenter string        `env:"-" help:"The data center to drive, if there are several."`
	Keep       bool          `help:"Leave the Workers deployed, for the next run."`
	listing
}

func (c *benchCommand) Run(ctx context.Context, remote client.Client) (err error) {
	var bar progress
	defer bar.clear()
	b := drive.Bench{API: remote, Warmup: c.Warmup, Duration: c.Duration, Progress: bar.show, Model: traffic.Model{
		Workers: c.Workers, Rate: c.Rate, Zipf: c.Zipf, Heavy: c.Heavy, HeavyShare: c.HeavyShare, DataShare: c.DataShare, Seed: c.Seed,
	}}
	if err := b.Model.Check(); err != nil {
		return err
	}
	if c.Warmup < 0 || c.Duration < time.Second {
		return errors.New("--duration must be at least 1s, and --warmup not below zero")
	}
	nodes, err := b.Nodes(ctx, c.Datacenter)
	if err != nil {
		return err
	}
	for i, n := range nodes {
		// A node that listens on every interface is reached where its peers reach it.
		if host, port, _ := net.SplitHostPort(n.Visitors); net.ParseIP(host).IsUnspecified() {
			host, _, _ = net.SplitHostPort(n.Address)
			nodes[i].Visitors = net.JoinHostPort(host, port)
		}
	}
	if err := b.Deploy(ctx); err != nil {
		return err
	}
	if !c.Keep {
		defer func() { err = errors.Join(err, b.Remove(context.WithoutCancel(ctx))) }()
	}
	measured, err := b.Run(ctx, nodes)
	if err != nil {
		return err
	}
	predicted, err := b.Predict(ctx, nodes)
	bar.clear()
	if err != nil {
		return err
	}
	if c.JSON {
		return printJSON(map[string]any{
			"policy":    nodes[0].Policy,
			"model":     b.Model,
			"measured":  measured,
			"simulated": predicted,
		})
	}
	return printTable([][]string{
		append([]string{string(nodes[0].Policy)}, traffic.Columns...),
		append([]string{"measured"}, measured.Cells()...),
		append([]string{"simulated"}, predicted.Cells()...),
	})
}
