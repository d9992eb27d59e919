// Command hearth runs Cloudflare Workers on your own servers, as a cluster.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/hearth-workers/hearth/internal/node/stores"
)

type commands struct {
	Serve         serveCommand      `cmd:"" help:"Run a node."`
	Demo          demoCommand       `cmd:"" help:"Run three nodes with the examples deployed."`
	Env           envCommand        `cmd:"" help:"Print the variables that point wrangler and Cloudflare's SDKs at a node."`
	Status        statusCommand     `cmd:"" help:"Show the nodes, the busiest Workers and the rooms."`
	Why           whyCommand        `cmd:"" help:"Say where a request for a URL goes, and whether it finds its Worker warm."`
	Doctor        doctorCommand     `cmd:"" help:"Check workerd, the store, clocks, peers and the sandbox."`
	Drain         drainCommand      `cmd:"" help:"Take a node out of service, without stopping it."`
	Node          nodeCommand       `cmd:"" help:"List the nodes, or change one's weight."`
	Account       accountCommand    `cmd:"" help:"Manage tenants."`
	Token         tokenCommand      `cmd:"" help:"Manage API tokens."`
	Binding       bindingCommand    `cmd:"" help:"Supply the bindings that only Cloudflare hosts, from Workers of your own."`
	Logs          logsCommand       `cmd:"" help:"Search a Worker's kept logs, or follow them."`
	Zone          zoneCommand       `cmd:"" help:"Manage domains, and the origins behind the cache."`
	Cert          certCommand       `cmd:"" help:"See why a name has no certificate yet."`
	Room          roomCommand       `cmd:"" help:"Manage waiting rooms."`
	Store         storeCommand      `cmd:"" help:"Back up, restore, copy, check or clean a store."`
	Retention     retentionCommand  `cmd:"" help:"Show or set how long databases' history and deleted storage are kept."`
	Deleted       deletedCommand    `cmd:"" help:"Bring back or purge a deleted D1 database, KV namespace or R2 bucket."`
	Key           keyCommand        `cmd:"" help:"Rotate the cluster key."`
	Ring          ringCommand       `cmd:"" help:"Study a ring from a file, or migrate the cluster's."`
	Simulate      simulateCommand   `cmd:"" help:"Run the real policies on a simulated cluster."`
	Bench         benchCommand      `cmd:"" help:"Drive a real cluster with the simulator's traffic."`
	Version       versionCommand    `cmd:"" help:"Print the versions of Hearth, workerd and the store's format."`
	Completion    completionCommand `cmd:"" help:"Print a shell's completion script."`
	CompleteWords completeWords     `cmd:"" hidden:""`
}

func newParser(grammar any, options ...kong.Option) *kong.Kong {
	return kong.Must(grammar, append(options,
		kong.Name("hearth"),
		kong.Description("Cloudflare Workers on your own servers, as a cluster."),
		kong.Vars{"data": defaultData()},
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, NoExpandSubcommands: true}),
	)...)
}

func defaultData() string {
	if base := os.Getenv("XDG_DATA_HOME"); base != "" {
		return filepath.Join(base, "hearth")
	}
	if home, err := os.UserHomeDir(); err == nil {
		return filepath.Join(home, ".local", "share", "hearth")
	}
	return ".hearth"
}

func main() {
	ctx, stop := untilSignal()
	defer stop()
	parser := newParser(new(commands), kong.DefaultEnvars("HEARTH"), kong.BindTo(ctx, (*context.Context)(nil)),
		kong.BindToProvider(connect))
	args := os.Args[1:]
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := parser.Parse(args)
	if err != nil {
		err = fmt.Errorf("%s. See: %s --help", withoutPasswords(err.Error(), args), commandOf(err))
	} else {
		err = command.Run()
	}
	if err != nil {
		// An error may quote what a tenant wrote.
		lines := strings.Split(err.Error(), "\n")
		for i, line := range lines {
			lines[i] = printable(line)
		}
		parser.FatalIfErrorf(errors.New(strings.Join(lines, "\n")))
	}
}

// withoutPasswords mends a message that may quote a store's URL from among the arguments.
func withoutPasswords(message string, args []string) string {
	for _, arg := range args {
		if strings.Contains(arg, "postgres") {
			message = strings.ReplaceAll(message, arg, stores.Name(arg))
		}
	}
	return message
}

func untilSignal() (context.Context, context.CancelFunc) {
	return signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
}

// commandOf names the command that a line which does not parse has got as far as.
func commandOf(err error) string {
	name := ""
	if failure, ok := errors.AsType[*kong.ParseError](err); ok && failure.Context != nil {
		for node := failure.Context.Selected(); node != nil && node.Parent != nil; node = node.Parent {
			name = " " + node.Name + name
		}
	}
	return "hearth" + name
}
