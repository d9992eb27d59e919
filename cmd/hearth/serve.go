package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/hearth-workers/hearth/internal/node"
	"github.com/hearth-workers/hearth/internal/node/stores"
)

type serveCommand struct {
	node.Config `embed:""`
	LogLevel    slog.Level `default:"info" help:"debug, info, warn or error."`
}

func newLogger(level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
}

// tuneCollector returns a ballast to keep alive. It is never touched, so it
// takes no memory, and keeps a small heap from being collected many times a second.
// A large heap is mostly the catalog or the caches, and may then grow by little between collections.
func tuneCollector() (ballast [][]byte) {
	if os.Getenv("GOGC") != "" {
		return nil
	}
	// Go clears the whole of an allocation that begins in memory which was used before, so a single piece might take all 96 MiB.
	for range 96 {
		ballast = append(ballast, make([]byte, 1<<20))
	}
	debug.SetGCPercent(15)
	return ballast
}

func (c *serveCommand) Run(ctx context.Context) error {
	defer runtime.KeepAlive(tuneCollector())
	share := &coreShare{cores: runtime.GOMAXPROCS(0)}
	choosesCores := os.Getenv("GOMAXPROCS") == ""
	if choosesCores {
		c.Cores = cmp.Or(c.Cores, share.cores)
		runtime.GOMAXPROCS(share.forNode())
	}
	if os.Geteuid() == 0 {
		// Instances then run as another user, who must read their static files. All else has its own mode.
		syscall.Umask(0o022)
	}
	log := newLogger(c.LogLevel)
	n, err := node.Start(ctx, c.Config, log, os.Stderr)
	if err != nil {
		return err
	}
	if choosesCores {
		go share.follow(ctx, n.InstanceCPU)
	}
	out := os.Stdout
	if n.AccessLog == "-" {
		out = os.Stderr
	}
	_, port, _ := net.SplitHostPort(n.Listen)
	fmt.Fprintf(out, "Node %s is serving, in data center %s.\n", n.Name, n.Datacenter)
	fmt.Fprintf(out, "  visitors  http://%s  (a Worker is at http://<name>.%s:%s)\n", n.Listen, n.Domain, port)
	if n.TLSListen != "" {
		fmt.Fprintf(out, "  TLS       https://%s  (the cluster's own CA is %s)\n", n.TLSListen, n.CAFile)
	}
	scheme, _, _ := strings.Cut(n.Access.BaseURL, ":")
	fmt.Fprintf(out, "  API       %s://%s  (and the dashboard)\n  peers     %s\n  store     %s\n", scheme, n.APIListen,
		n.PeerListen, stores.Name(n.Store))
	fmt.Fprintf(out, "  sandbox   %s\n  cgroups   %s\n  freezing  %s\n", n.SandboxGot, n.CgroupsGot, n.FreezingGot)
	if n.KeyFile != "" {
		fmt.Fprintf(out,
			"\nA new cluster key is in %s.\nKeep a copy: the store opens only with it. Other nodes take it as HEARTH_CLUSTER_KEY.\n",
			n.KeyFile)
	}
	fmt.Fprintf(out, "\nTo deploy:\n  %s\n  npx wrangler deploy\n", envLine(n.Data))

	<-ctx.Done()
	hurry, stop := untilSignal()
	defer stop()
	log.Info("draining; a second signal stops at once")
	n.Stop(hurry)
	return nil
}
