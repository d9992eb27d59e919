package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"github.com/hearth-workers/hearth/internal/control/client"
	"github.com/hearth-workers/hearth/internal/lab/demo"
	"github.com/hearth-workers/hearth/internal/node"
	"github.com/hearth-workers/hearth/internal/runtime/sandbox"
	"github.com/hearth-workers/hearth/internal/runtime/workerd"
)

type demoCommand struct {
	Port    int    `default:"8787" help:"The first node's port for visitors; its API has the next. The other nodes add 10 and 20. With 0, free ports are picked."`
	Workerd string `placeholder:"PATH" help:"The workerd to run, in place of the pinned one."`
}

func (c *demoCommand) Run(ctx context.Context) error {
	defer runtime.KeepAlive(tuneCollector())
	dir, err := os.MkdirTemp("", "hearth-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	var nodes []*node.Node
	defer func() {
		// The whole cluster ends, so there is nobody to hand Workers to.
		now, cancel := context.WithCancel(context.Background())
		cancel()
		var stops sync.WaitGroup
		for _, n := range nodes {
			stops.Go(func() { n.Stop(now) })
		}
		stops.Wait()
	}()
	program, mode, err := c.findRuntime(ctx)
	if err != nil {
		return err
	}
	key := rand.Text()
	for i, name := range []string{"ash", "birch", "cedar"} {
		var config node.Config
		if _, err := newParser(&config).Parse(nil); err != nil {
			return err
		}
		config.Name = name
		config.Data = filepath.Join(dir, name)
		config.Store = filepath.Join(dir, "store")
		config.ClusterKey = key
		config.Listen = c.address(10 * i)
		config.APIListen = c.address(10*i + 1)
		config.Workerd = program
		config.Sandbox = mode
		config.DebugHeaders = true
		config.Spares = 1
		n, err := node.Start(ctx, config, newLogger(slog.LevelWarn).With("node", name), os.Stderr)
		if err != nil {
			return fmt.Errorf("%w\nThe demo takes other ports with --port", err)
		}
		nodes = append(nodes, n)
	}
	first := nodes[0]
	remote := client.Client{BaseURL: first.Access.BaseURL, Token: first.Access.Token, Account: first.Access.Account}
	if err := demo.Deploy(ctx, remote, filepath.Join(dir, "examples"), os.Stderr); err != nil {
		return err
	}
	if err := demo.Guide(os.Stdout, envLine(first.Data), nodes[0].Listen, nodes[1].Listen, nodes[2].Listen); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

// findRuntime does without the sandbox where that cannot be had. The examples are Hearth's own, and one has a dispatch namespace.
func (c *demoCommand) findRuntime(ctx context.Context) (program string, _ sandbox.Mode, _ error) {
	program, err := workerd.Locate(ctx, c.Workerd, os.Stderr)
	if err != nil {
		return "", "", err
	}
	box, got, err := sandbox.Open(sandbox.Auto, program, "--version")
	if box == nil && err == nil {
		fmt.Fprintf(os.Stderr, "The sandbox is %s\nDeploy only code of your own to this demo.\n", got)
		return program, sandbox.Off, nil
	}
	return program, sandbox.Auto, err
}

func (c *demoCommand) address(offset int) string {
	if c.Port == 0 {
		return "127.0.0.1:0"
	}
	return fmt.Sprintf("127.0.0.1:%d", c.Port+offset)
}
